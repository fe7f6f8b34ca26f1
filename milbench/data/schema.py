"""The role of each column of a user's table."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from milbench.io.table import Column
from milbench.io.text import format_list


class Role(StrEnum):
    """What a column is used for."""

    BAG = "bag"
    TARGET = "target"
    SUBJECT = "subject"
    SPLIT = "split"
    INSTANCE_LABEL = "instance_label"
    FEATURE = "feature"
    COVARIATE = "covariate"
    METADATA = "metadata"
    IGNORED = "ignored"


class Origin(StrEnum):
    """How a role was assigned."""

    #: By a `dataset.` option.
    DECLARED = "declared"
    #: By a conventional column name, or by TCGA barcodes.
    CONVENTION = "convention"
    #: By the file format or the structure of the table.
    INFERRED = "inferred"


@dataclass(frozen=True)
class Schema:
    """One role for each column. It never depends on the values of the labels.

    Parameters
    ----------
    columns
        The key of each column: its name, or its index if it has none.
    roles
        The role of each column.
    target_origin
        How the target columns were chosen.
    subject
        A column, a feature, "id_prefix" or "tcga_barcode"; None if there are no subjects.
    subject_origin
        How `subject` was chosen; None if no rule determines it.
    subject_candidates
        The columns among which the user must choose the subject.
    array_features
        The features that are stored outside the table, in arrays or files.
    bag_locator
        How `predict` finds the bag column of a new table: by "name", or by "position" with the
        indices of the "others" that are not features and the default columns of the "format".
    covariates
        "numeric" or "categorical", by column.
    target_options
        The `ColumnOptions` with which `predict` reads the target of new input.
    joins_files
        Whether a bag consists of all files that have its value in the bag column.
    """

    columns: tuple[Column, ...] = ()
    roles: tuple[Role, ...] = ()
    target_origin: Origin | None = None
    subject: Column | None = None
    subject_origin: Origin | None = None
    subject_candidates: tuple[Column, ...] = ()
    array_features: tuple[str, ...] = ()
    bag_locator: dict[str, Any] = field(default_factory=dict)
    covariates: dict[str, str] = field(default_factory=dict)
    target_options: dict[str, Any] = field(default_factory=dict)
    joins_files: bool = False

    def get_indices(self, role: Role) -> list[int]:
        """Return the indices of the columns that have `role`."""
        return [index for index, other in enumerate(self.roles) if other == role]

    def get_columns(self, role: Role) -> list[Column]:
        """Return the keys of the columns that have `role`."""
        return [self.columns[index] for index in self.get_indices(role)]

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain data that a JSON round trip leaves unchanged."""
        return {name: _to_plain_data(value) for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Create a schema from plain data.

        Parameters
        ----------
        values
            The result of `to_dict`. Missing keys get their defaults.

        Returns
        -------
        Schema
            The schema.
        """
        fields: dict[str, Any] = {
            name: tuple(v) if isinstance(v, list) else v for name, v in values.items()
        }
        fields["roles"] = tuple(map(Role, values.get("roles", ())))
        for name in ("target_origin", "subject_origin"):
            if values.get(name):
                fields[name] = Origin(values[name])
        return cls(**fields)

    def format_roles(self) -> str:
        """Return a line for each role that is in use, such as "feature: area, intensity"."""
        columns = {role: self.get_columns(role) for role in Role}
        columns[Role.FEATURE] += self.array_features
        if self.subject is not None:
            columns[Role.SUBJECT] = [f"{self.subject} ({self.subject_origin})"]
        return "\n".join(
            f"{role}: {format_list(keys, 12)}" for role, keys in columns.items() if keys
        )


def _to_plain_data(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_to_plain_data, value))
    return value.value if isinstance(value, StrEnum) else value
