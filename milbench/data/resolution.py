"""Assigning a role to each column from the user's options, conventional names and structure."""

import re
from itertools import permutations

import numpy as np
import pyarrow as pa

from milbench.data.columns.grouping import Grouping, count_groups
from milbench.data.columns.names import (
    CONVENTIONAL_NAMES,
    is_conventional_name,
    is_non_feature_name,
)
from milbench.data.columns.options import ID_PREFIX, NO_SUBJECT, ColumnOptions, Questions
from milbench.data.columns.subjects import SubjectChoice, find_subject
from milbench.data.columns.values import is_row_index
from milbench.data.schema import Origin, Role, Schema
from milbench.data.splits.columns import find_split_columns
from milbench.errors import MilbenchError
from milbench.io.numbers import NumberFormatError, parse_numeric_columns
from milbench.io.source import Source
from milbench.io.table import Column, Table
from milbench.io.text import format_list, parse_flags

_OPTION_ROLES = {
    "bag": Role.BAG,
    "label": Role.TARGET,
    "fold": Role.SPLIT,
    "instance_label": Role.INSTANCE_LABEL,
}
_SUGGESTION_SAMPLE_ROWS = 100_000


def resolve_schema(source: Source, options: ColumnOptions) -> Schema:
    """Give each column of a labeled source one role.

    The order of priority is: the user's options, conventional names, the format's default columns,
    and the structure of the table.

    Parameters
    ----------
    source
        The contents of the file.
    options
        The user's options.

    Returns
    -------
    Schema
        The roles. If the subject is undecided, it lists the candidates.
    """
    table = source.table
    roles = assign_named_roles(source, options)
    bag_column = get_bag_column(table, roles, options)
    grouping = Grouping(source, bag_column)
    kept = {index for index, key in enumerate(table.keys) if key in options.keep}
    covariates = _find_covariate_columns(table, roles, options)
    _assign_split_roles(table, roles, kept | covariates, options)
    target_origin = _assign_target_role(source, grouping, roles, kept | covariates, options)
    if source.instances is None:
        _assign_feature_roles(table, roles, kept, covariates, options)
    free = [index for index in range(len(table.columns)) if index not in roles]
    unassigned = {index: grouping.find_bag_values(index) for index in free}
    subject_column = _find_declared_column(source, options, "subject", options.subject)
    if subject_column is None:
        choice = find_subject(source, grouping, bag_column, unassigned, options)
    else:
        choice = SubjectChoice(table.keys[subject_column], Origin.DECLARED)
    for index, values in unassigned.items():
        is_metadata = values is not None and (values != "").any()
        roles[index] = Role.METADATA if is_metadata else Role.IGNORED
        if table.keys[index] == choice.subject:
            roles[index] = Role.SUBJECT
    roles |= {i: Role.COVARIATE for i in covariates if roles[i] in (Role.METADATA, Role.IGNORED)}
    return Schema(
        tuple(table.keys),
        tuple(roles[index] for index in range(len(table.columns))),
        target_origin,
        choice.subject,
        choice.origin,
        choice.candidates,
        bag_locator=_create_bag_locator(source, bag_column, roles),
    )


def assign_named_roles(source: Source, options: ColumnOptions) -> dict[int, Role]:
    """Assign the roles that follow from options and conventional names, without reading cells.

    Parameters
    ----------
    source, options
        As for `resolve_schema`.

    Returns
    -------
    dict
        The role by column index, for some columns.
    """
    table = source.table
    declared: list[tuple[str, Role, Column | None]] = [
        *(("ignore", Role.IGNORED, column) for column in options.ignore),
        ("subject", Role.SUBJECT, options.subject),
        ("fold", Role.SPLIT, options.fold),
        *((option, Role.TARGET, column) for option, column in options.get_target_options()),
        ("instance_label", Role.INSTANCE_LABEL, options.instance_label),
        ("bag", Role.BAG, options.bag),
    ]
    roles: dict[int, Role] = {}
    for option, role, column in declared:
        index = _find_declared_column(source, options, option, column)
        if index is None:
            continue
        if role == Role.BAG and roles.get(index) == Role.TARGET:
            raise MilbenchError("dataset.bag and dataset.label are the same column.")
        roles[index] = role
    kept = {index for index, key in enumerate(table.keys) if key in options.keep}
    for option, role in _OPTION_ROLES.items():
        if role not in roles.values() and getattr(options, option) in (None, (), []):
            index = table.find_column(option, CONVENTIONAL_NAMES[option], {*roles, *kept})
            if index is not None:
                roles[index] = role
    if Role.BAG not in roles.values() and "bag" in source.default_columns:
        roles.setdefault(source.default_columns["bag"], Role.BAG)
    return roles


def get_bag_column(table: Table, roles: dict[int, Role], options: ColumnOptions) -> int:
    """Return the index of the bag column in `roles`, or raise an error that suggests one."""
    for index, role in roles.items():
        if role == Role.BAG:
            return index
    has_target = bool({Role.TARGET, Role.INSTANCE_LABEL} & set(roles.values()))
    raise create_missing_role_error(
        table, roles, options, "bag", *([] if has_target else ["label"])
    )


def is_array_feature(source: Source, name: Column) -> bool:
    """Return True if `name` refers to a feature, such as f3, and not to a column of the table."""
    if isinstance(source.instances, Table):
        return name in source.instances.keys
    has_unnamed = source.instances is not None or not source.table.names
    return has_unnamed and name not in source.table.keys and bool(re.fullmatch(r"f\d+", str(name)))


def create_missing_role_error(
    table: Table, roles: dict[int, Role], options: ColumnOptions, *missing: str
) -> MilbenchError:
    """Create the error for required columns that were not found.

    Parameters
    ----------
    table, roles, options
        The table, the roles assigned so far, and the user's options.
    missing
        The options to set: "bag", "label" or both.

    Returns
    -------
    MilbenchError
        An OverrideRequiredError if the table's structure suggests the columns.
    """
    cause = "There is no header to tell"
    if table.names:
        cause = f"None of its column names ({format_list(table.names, 12)}) tells"
    message = f"{cause} which column holds the {' and which the '.join(missing)}."
    suggestion = _suggest_bag_and_label(table, roles)
    if not suggestion or ("label" in missing and options.task != "classification"):
        placeholders = " ".join(f"dataset.{option}=COLUMN" for option in missing)
        return MilbenchError(f"{message} Give a name or a 0-based position: {placeholders}")
    answers = {option: [table.keys[suggestion[option]]] for option in missing}
    overrides = " ".join(options.format_override(name, *keys) for name, keys in answers.items())
    message += f" Give a name or a 0-based position; the values suggest: {overrides}"
    return Questions(options, [message], answers).create_error()


def _find_declared_column(
    source: Source, options: ColumnOptions, option: str, column: Column | None
) -> int | None:
    """Return None if the option is unset, or refers to something other than a column."""
    if column is None:
        return None
    if option in ("subject", "ignore") and (
        column == ID_PREFIX or (option, column) == ("subject", NO_SUBJECT)
    ):
        return None
    if option in ("subject", "ignore") and is_array_feature(source, column):
        return None
    is_optional = options.is_external and option in ("subject", "ignore", "fold", "instance_label")
    if is_optional and isinstance(column, str) and not column.isdecimal():
        return source.table.find_column(option, [column])
    return source.table.get_index(option, column)


def _find_covariate_columns(
    table: Table, roles: dict[int, Role], options: ColumnOptions
) -> set[int]:
    columns = {table.get_index("covariates", name) for name in options.covariates}
    for index in columns:
        if roles.get(index) in (Role.TARGET, Role.INSTANCE_LABEL, Role.BAG):
            raise MilbenchError(
                f"dataset.covariates names {table.get_name(index)}, which is the {roles[index]} "
                "column. Remove it from the list."
            )
    return columns


def _assign_split_roles(
    table: Table, roles: dict[int, Role], kept: set[int], options: ColumnOptions
) -> None:
    if options.fold is not None:
        return
    named = next((index for index, role in roles.items() if role == Role.SPLIT), None)
    if named is not None:
        del roles[named]
    for index in find_split_columns(table, named, {*roles, *kept}, options):
        roles[index] = Role.SPLIT


def _assign_target_role(
    source: Source,
    grouping: Grouping,
    roles: dict[int, Role],
    kept: set[int],
    options: ColumnOptions,
) -> Origin:
    table = source.table
    if options.label:
        return Origin.DECLARED
    if options.task == "multilabel":
        raise _create_label_list_error(grouping, roles, options)
    if Role.TARGET in roles.values():
        return Origin.CONVENTION
    has_classes = options.task == "classification"
    free = [
        index
        for index in range(len(table.columns))
        if index not in roles
        and index not in kept
        and not is_conventional_name(table.get_name(index), "bag", "subject", "fold")
    ]
    columns = _find_one_hot_columns(grouping, free) if has_classes else []
    if not columns and source.is_label_table and len(free) == 1:
        columns = free
    if not columns and "label" in source.default_columns:
        default = source.default_columns["label"] % len(table.columns)
        columns = [default] if default in free else []
    if not columns and not (has_classes and Role.INSTANCE_LABEL in roles.values()):
        raise create_missing_role_error(table, roles, options, "label")
    roles |= dict.fromkeys(columns, Role.TARGET)
    return Origin.INFERRED


def _create_label_list_error(
    grouping: Grouping, roles: dict[int, Role], options: ColumnOptions
) -> MilbenchError:
    table = grouping.table
    free = [i for i in range(len(table.columns)) if roles.get(i, Role.TARGET) == Role.TARGET]
    message = "dataset.task=multilabel needs a list of 0/1 columns as dataset.label"
    keys = [table.keys[index] for index in _read_flag_columns(grouping, free)]
    if not keys:
        return MilbenchError(f"{message}.")
    message += f", as in {options.format_override('label', *keys)}"
    return Questions(options, [message], {"label": keys}).create_error()


def _read_flag_columns(grouping: Grouping, free: list[int]) -> dict[int, np.ndarray]:
    """Return each bag's flag, for the named columns among `free` that hold one per bag."""
    flags = {}
    for index in free if grouping.table.names else []:
        values = grouping.find_bag_values(index)
        parsed = None if values is None else parse_flags(values)
        if parsed is not None:
            flags[index] = parsed
    return flags


def _find_one_hot_columns(grouping: Grouping, free: list[int]) -> list[int]:
    """Return the flag columns among `free`, if every bag has exactly one of them set."""
    flags = _read_flag_columns(grouping, free)
    is_one_hot = len(flags) > 1 and (np.sum(list(flags.values()), axis=0) == 1).all()
    return list(flags) if is_one_hot else []


def _assign_feature_roles(
    table: Table,
    roles: dict[int, Role],
    kept: set[int],
    covariates: set[int],
    options: ColumnOptions,
) -> None:
    if table.names and not table.names[0]:  # the row names of pandas and R
        roles.setdefault(0, Role.IGNORED)
    excluded = {table.find_column("filter", [str(name)]) for name in options.filter or {}}
    excluded |= covariates
    candidates = [
        index
        for index in range(len(table.columns))
        if index not in roles
        and (index in kept or not (index in excluded or is_non_feature_name(table.get_name(index))))
    ]
    try:
        numeric = parse_numeric_columns(table, candidates)
    except NumberFormatError as error:
        override = options.format_override("ignore", error.column)
        message = f"{error} Correct it, or leave the column out: {override}"
        raise Questions(options, [message], {"ignore": [error.column]}).create_error() from None
    for index, values in numeric.items():
        is_index = bool(table.names) and index not in kept and is_row_index(values)
        roles[index] = Role.IGNORED if is_index else Role.FEATURE


def _create_bag_locator(
    source: Source, bag_column: int, roles: dict[int, Role]
) -> dict[str, object]:
    names = source.table.names or []
    if source.instances is not None:  # the format identifies the bags
        return {}
    if names and names[bag_column] and names.count(names[bag_column]) == 1:
        return {"name": names[bag_column]}
    others = sorted(index for index, role in roles.items() if role not in (Role.BAG, Role.FEATURE))
    return {"position": bag_column, "others": others, "format": source.default_columns}


def _suggest_bag_and_label(table: Table, roles: dict[int, Role]) -> dict[str, int]:
    """Find two outer columns of which the finer (the bag) determines the coarser (the label)."""
    width = len(table.columns)
    known = {role: index for index, role in roles.items()}
    outer = {index for index in (0, 1, 2, 3, width - 2, width - 1) if 0 <= index < width}
    step = -(-len(table.row_numbers) // _SUGGESTION_SAMPLE_ROWS)
    codes = {
        index: table.read_categories(index, allow_missing=True)[1][::step]
        for index in sorted(outer | set(roles))
        if not pa.types.is_nested(table.columns[index].type)
    }
    counts = {index: count_groups(values) for index, values in codes.items()}
    pairs = [
        (bag, label)
        for bag, label in permutations(codes, 2)
        if (known.get(Role.BAG, bag), known.get(Role.TARGET, label)) == (bag, label)
        and not is_conventional_name(table.get_name(label), "subject", "fold")
        and 1 < counts[label] < counts[bag] == count_groups(codes[bag], codes[label])
    ]
    if not pairs:
        return {}
    # A column with a new value in every row determines any other, so it has the lowest priority.
    bag, label = min(pairs, key=lambda p: (counts[p[0]] == len(codes[p[0]]), counts[p[1]], p))
    return {"bag": bag, "label": label}
