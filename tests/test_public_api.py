import ast
from pathlib import Path

import milbench


def test_dir_lists_every_public_name():
    assert {"Bags", "Method", "benchmark", "load_model"} <= set(dir(milbench))
    assert all(getattr(milbench, name).__name__ == name for name in milbench.__all__)


def test_type_checkers_see_the_names_that_are_imported_lazily():
    nodes = ast.walk(ast.parse(Path(milbench.__file__).read_text()))
    declared = {
        alias.asname: node.module.removeprefix("milbench.")
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("milbench.")
        for alias in node.names
    }
    assert declared == milbench.LAZY_EXPORTS
