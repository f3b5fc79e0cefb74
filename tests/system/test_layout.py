"""What stands in front of a guest stays small, and the folders depend on each other one way."""
import graphlib
import re

import pytest
from harness import LAUNCHER, PROJECT
from initramfs import output

pytestmark = pytest.mark.main_job


def test_the_launcher_loads_none_of_the_operators_libraries():
    loaded = output("ldd", LAUNCHER)
    assert "libtbb" in loaded and not re.search("libvirt|libxml|libsystemd", loaded)


def test_no_folders_include_each_other():
    includes = {}
    for source in [*PROJECT.glob("src/**/*.?pp"), *PROJECT.glob("prealloc/*.?pp")]:
        folder = str(source.parent.relative_to(PROJECT)).removeprefix("src/")
        named = re.findall(r'^#include "(.*)/', source.read_text(), re.M)
        includes[folder] = includes.get(folder, set()) | set(named) - {folder}
    order = list(graphlib.TopologicalSorter(includes).static_order())  # a cycle raises
    assert order[0] == "prealloc" and not includes["launch"] & {"libvirt", "service"}
