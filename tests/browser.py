"""Headless Chromium that reaches nothing but loopback, and other programs that tests may lack."""

import os
import shutil
from contextlib import contextmanager

import pytest

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def skip_or_fail(missing):
    (pytest.fail if os.environ.get("MILBENCH_REQUIRE_DATA") else pytest.skip)(f"needs {missing}")


def program(name):
    return shutil.which(name) or skip_or_fail(name)


@contextmanager
def chromium():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        skip_or_fail("playwright")
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)
