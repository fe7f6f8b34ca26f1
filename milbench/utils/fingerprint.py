"""Digests of values and of code, for cache keys."""

import ast
import hashlib
import json
import os
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType
from typing import IO, Any

import cloudpickle

import milbench

UNCACHEABLE_PREFIX = "one-off-"

type _Import = ast.Import | ast.ImportFrom

# Infrastructure modules, on which no result depends.
_EXCLUDED_MODULES = ("milbench.errors", "milbench.config", "milbench.runs", "milbench.utils")
# Searching all distributions for these would add half a second to every start.
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "cv2": "opencv-python-headless", "PIL": "pillow"}


def compute_digest(*values: Any) -> str:
    """Hash JSON-serialisable values.

    Parameters
    ----------
    *values : object

    Returns
    -------
    str
        32 hexadecimal digits.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def compute_content_digest(file_context: AbstractContextManager[IO[bytes]]) -> str:
    """Hash the contents of a binary file, and close it.

    Parameters
    ----------
    file_context : context manager
        Yields the file, as `path.open("rb")` does.

    Returns
    -------
    str
        The hexadecimal SHA-256.
    """
    with file_context as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@cache
def get_library_version(module: str) -> str | None:
    """Return the installed version of a library.

    Parameters
    ----------
    module : str
        The library's top-level module, such as "sklearn".

    Returns
    -------
    str or None
        None if no installed distribution provides the module.
    """
    try:
        return metadata.version(_DISTRIBUTIONS.get(module, module))
    except metadata.PackageNotFoundError:
        names = metadata.packages_distributions().get(module) if find_spec(module) else None
        return metadata.version(names[0]) if names else None


@cache
def compute_code_digest(code: Any) -> str:
    """Hash the source of a class or function and of its transitive imports.

    Imports are followed through milbench, the plugin's package and modules that are not installed;
    comments and docstrings are ignored. An installed library is represented by its version. The
    data files that a user's module names in its own directory are included.

    Parameters
    ----------
    code : type or function

    Returns
    -------
    str
        A random value that starts with `UNCACHEABLE_PREFIX` if the loaded code may differ from the
        source on disk, as in a notebook.
    """
    pending = [base.__module__ for base in getattr(code, "__mro__", [code])]
    source_packages = {"milbench", pending[0].partition(".")[0]} - set(_DISTRIBUTIONS)
    digests: dict[str, Any] = {}
    while pending:
        module = pending.pop()
        package = module.partition(".")[0]
        if module == "__main__":
            return UNCACHEABLE_PREFIX + secrets.token_hex(16)
        if module in digests or package in sys.stdlib_module_names or _is_excluded(module):
            continue
        if package not in source_packages and _is_library(package):
            digests[package] = get_library_version(package)
            continue
        spec = _find_module_spec(module)
        if spec is None or not (spec.origin or "").endswith(".py"):
            continue
        path = Path(str(spec.origin))
        source_digest, imports, literals = _parse_source(path.read_bytes())
        data_paths = [] if package == "milbench" else _find_data_files(literals, path.parent)
        if any(milbench.STARTED < p.stat().st_mtime <= time.time() for p in [path, *data_paths]):
            return UNCACHEABLE_PREFIX + secrets.token_hex(16)
        data_digests = [compute_content_digest(p.open("rb")) for p in data_paths]
        digests[module] = [source_digest, *data_digests]
        pending += _iter_imported_modules(imports, spec.parent or "")
    return compute_digest(digests)


def compute_parameter_files_digest(plugin: Any, values: Iterable[Any]) -> str:
    """Hash the files to which a plugin's parameters refer.

    Parameters
    ----------
    plugin : object
    values : iterable
        The parameter values. Paths are resolved against both the working directory and the
        directory of the plugin's module.

    Returns
    -------
    str
    """
    module = sys.modules.get(type(plugin).__module__)
    plugin_directory = Path(getattr(module, "__file__", None) or ".").parent
    names = [value for value in values if isinstance(value, str | os.PathLike)]
    paths = [directory / name for name in names for directory in (Path(), plugin_directory)]
    return compute_digest(
        [compute_content_digest(path.open("rb")) for path in paths if os.path.isfile(path)]
    )


def compute_callable_digest(function: Any) -> str:
    """Hash a callable by its pickle and source, which distinguishes lambdas and detects edits.

    Parameters
    ----------
    function : callable

    Returns
    -------
    str
    """
    source = compute_code_digest(function) if isinstance(function, FunctionType) else None
    return compute_digest(cloudpickle.dumps(function).hex(), source)


def _is_excluded(module: str) -> bool:
    return module.startswith(_EXCLUDED_MODULES) and module != "milbench.utils.rows"


@cache
def _is_library(package: str) -> bool:
    if (spec := _find_module_spec(package)) is None:
        return True
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return all(_is_site_directory(Path(location).parent) for location in locations)


@cache
def _is_site_directory(directory: Path) -> bool:
    return any(directory.glob("*.dist-info"))


def _find_module_spec(module: str) -> ModuleSpec | None:
    """Find a module's spec without importing it."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent, _, name = module.rpartition(".")
    if not parent:
        return find_spec(module)
    directories = getattr(_find_module_spec(parent), "submodule_search_locations", None)
    try:
        return PathFinder.find_spec(module, list(directories)) if directories else None
    except KeyError:  # a namespace package whose parent is not imported yet
        spec = ModuleSpec(module, None, is_package=True)
        spec.submodule_search_locations = [f"{directory}/{name}" for directory in directories or ()]
        return spec


@cache
def _parse_source(source: bytes) -> tuple[str, list[_Import], set[str]]:
    """Return a digest of a module's statements, its imports and its string literals."""
    tree = ast.parse(source)
    imports: list[_Import] = []
    literals = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""  # a docstring
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            literals.add(node.value)
    return compute_digest(ast.unparse(tree)), imports, literals


def _find_data_files(literals: set[str], directory: Path) -> list[Path]:
    """Find the data files that match one of `literals` by path, stem, suffix or subdirectory."""
    suffixes = tuple(literal.lstrip("*") for literal in literals if "." in literal.rstrip("."))
    files = {directory / literal for literal in literals if os.path.isfile(directory / literal)}
    for path in directory.iterdir():
        if path.is_dir():
            if any(literal.split("/")[0] == path.name for literal in literals):
                files.update(path.rglob("*"))
        elif path.stem in literals or path.name.endswith(suffixes):
            files.add(path)
    return sorted(file for file in files if file.is_file() and file.suffix not in (".py", ".pyc"))


def _iter_imported_modules(imports: list[_Import], package: str) -> Iterator[str]:
    for statement in imports:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
            continue
        module = resolve_name("." * statement.level + (statement.module or ""), package)
        yield module
        for alias in statement.names:
            yield f"{module}.{alias.name}"
            if module.startswith("milbench") and module in sys.modules:  # lazy exports
                exported = getattr(sys.modules[module], alias.name, None)
                yield exported.__module__ if isinstance(exported, type) else module
