"""The model file: a zip archive of a JSON manifest and a serialized estimator."""

import json
import zipfile
from pathlib import Path
from typing import Any

from milbench.errors import MilbenchError
from milbench.persistence.migrations import migrate_model
from milbench.persistence.serialization import EstimatorArchive
from milbench.persistence.stored_names import get_import_path, get_stored_name, rename_targets
from milbench.persistence.trust import UntrustedTypeError, iter_targets, require_trusted_types
from milbench.utils.storage import open_atomic

FORMAT_VERSION = 3
MANIFEST_MEMBER = "milbench.json"
MAX_UNCOMPRESSED_BYTES = 8 * 10**9


def is_model_file(path: Path) -> bool:
    """Return True if `path` is a zip archive with a manifest.

    Parameters
    ----------
    path : Path
    """
    return zipfile.is_zipfile(path) and zipfile.Path(path, MANIFEST_MEMBER).exists()


def write_model_file(path: Path, estimator: Any, manifest: dict[str, Any]) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    path : Path
    estimator : Model
    manifest : dict
        JSON-serialisable data with the key `config`.
    """
    stored_manifest = {"format_version": FORMAT_VERSION} | rename_targets(manifest, get_stored_name)
    try:
        with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(MANIFEST_MEMBER, json.dumps(stored_manifest, indent=2))
            EstimatorArchive(archive).write(estimator)
    except MilbenchError as error:
        raise MilbenchError(f"{path} was not written. {error}") from error


def read_model_file(path: Path) -> tuple[Any, dict[str, Any]]:
    """Read a model file of any released format, without running code from it.

    Parameters
    ----------
    path : Path

    Returns
    -------
    estimator : Model
    manifest : dict
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
        except UntrustedTypeError as error:
            raise MilbenchError(
                f"{path} cannot be loaded: {error}. If a plugin is missing, install it or set "
                "MILBENCH_PATH."
            ) from None
        except MilbenchError:
            raise
        except Exception as error:
            raise MilbenchError(f"{path} is not an intact milbench model ({error}).") from error


def _read_archive(archive: zipfile.ZipFile, path: Path) -> tuple[Any, dict[str, Any]]:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
        raise MilbenchError(f"{path} unpacks to more than {MAX_UNCOMPRESSED_BYTES / 1e9:g} GB.")
    manifest = json.loads(archive.read(MANIFEST_MEMBER))
    version = manifest.pop("format_version")
    if version > FORMAT_VERSION:
        raise MilbenchError(f"{path} has format {version}; upgrade milbench to read it.")
    if version < FORMAT_VERSION:
        estimator, manifest = migrate_model(archive, manifest)
    else:
        estimator = EstimatorArchive(archive).read()
        manifest = rename_targets(manifest, get_import_path)
    require_trusted_types(iter_targets(manifest["config"].get("feature")))
    return estimator, manifest
