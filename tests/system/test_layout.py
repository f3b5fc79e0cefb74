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


def folder_of(path):
    """The library's documented headers lie above the folders that have their sources."""
    if path.parent == PROJECT / "prealloc":
        [path] = path.parent.glob(f"*/{path.stem}.cpp")
    return str(path.parent.relative_to(PROJECT)).removeprefix("src/")


def test_no_folders_include_each_other_and_none_the_launch():
    includes = {}
    for source in [*PROJECT.glob("src/**/*.?pp"), *PROJECT.glob("prealloc/**/*.?pp")]:
        named = {
            folder_of(PROJECT / (name if name.startswith("prealloc/") else f"src/{name}"))
            for name in re.findall(r'^#include "(.*)"', source.read_text(), re.M)
        }
        includes.setdefault(folder_of(source), set()).update(named - {folder_of(source)})
    order = list(graphlib.TopologicalSorter(includes).static_order())  # a cycle raises
    assert order[0] == "prealloc/system" and not includes["launch"] & {"libvirt", "service"}
    assert not any("launch" in named for named in includes.values())


def test_the_plan_reads_nothing():
    sources = "".join(path.read_text() for path in PROJECT.glob("src/plan/**/*.?pp"))
    assert not re.search(r"Sysroot|std::filesystem|prealloc::read_|[ (!]::\w+\(", sources)
