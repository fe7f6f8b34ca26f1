"""Measure milbench against its peers and print a Markdown table.

Each `bench_*` function in this directory takes `Options` and yields `Row`s.
"""

import argparse
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Options, Row, SkipBenchmark


def _find_benchmarks() -> dict[str, Callable[[Options], Iterator[Row]]]:
    names = (m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = [importlib.import_module(f"benchmarks.{n}") for n in names if n[0] != "_"]
    return {
        name.removeprefix("bench_"): function
        for module in modules
        for name, function in vars(module).items()
        if name.startswith("bench_")
    }


def main() -> None:
    """Run the benchmarks that the command line names."""
    benchmarks = _find_benchmarks()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(benchmarks)}")
    parser.add_argument("--exclude", nargs="*", default=[], help="the names to leave out")
    parser.add_argument("--misvm-python", type=Path, help="a Python with the misvm package")
    parser.add_argument("--mil-python", type=Path, help="a Python with the mil package")
    parser.add_argument("--work-dir", type=Path, default=Path("outputs/benchmarks"))
    parser.add_argument("--quick", action="store_true", help="use small inputs, as a smoke test")
    arguments = vars(parser.parse_args())
    names = arguments.pop("names") or list(benchmarks)
    excluded = arguments.pop("exclude")
    if unknown := {*names, *excluded} - set(benchmarks):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    options = Options(**arguments)
    options.work_dir.mkdir(parents=True, exist_ok=True)
    print("| Workload | milbench | Baseline | Its cost | Ratio | Details |\n" + "| --- " * 6 + "|")
    for name in [name for name in names if name not in excluded]:
        try:
            for row in benchmarks[name](options):
                print(row, flush=True)
        except SkipBenchmark as reason:
            print(f"| {name} | | | | | skipped: {reason} |", flush=True)


if __name__ == "__main__":
    main()
