"""Finding libfaketime, which shifts a process's clock."""

from pathlib import Path

import pytest


def libfaketime():
    """The library's path. Without it, the test is skipped."""
    libraries = sorted(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
    if not libraries:
        pytest.skip("no libfaketime")
    return libraries[0]
