"""The released program beside today's. tools/test-compatibility says where it is."""
import contextlib
import os
import re
from pathlib import Path
from unittest import mock

import harness
import served

SOURCE = Path(os.environ.get("RELEASE_SOURCE", "/nonexistent"))
BUILD = Path(os.environ.get("RELEASE_BUILD", "/nonexistent"))
OLD, NEW = str(BUILD / "qemu-prealloc"), harness.LAUNCHER


@contextlib.contextmanager
def using(program):
    """Within this, the other helpers start `program` as the launcher and as the service."""
    with mock.patch.object(harness, "LAUNCHER", program):
        with mock.patch.object(served, "LAUNCHER", program):
            yield


def run(program, *args, **options):
    with using(program):
        return harness.launcher(*args, **options)


def released_flags(command):
    """Each flag, short or long, that the release's help lists for the command."""
    rows = re.findall(r"^  (?:(-.), )?(--[a-z-]+) ", run(OLD, *command.split(), "-h").stdout, re.M)
    assert rows
    return {flag for row in rows for flag in row} - {"", "-h", "--help"}
