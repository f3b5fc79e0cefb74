"""Plans for whole machines: a generated one, and hwloc's captures if HOST_CAPTURES has them."""
import os
import subprocess
from pathlib import Path

import pytest
from harness import PROJECT, plan
from initramfs import QEMU
from make_sysroot import make_sysroot

CAPTURES = Path(os.environ.get("HOST_CAPTURES", PROJECT.parent / "shared/hosts"))
needs_captures = pytest.mark.optional_data(CAPTURES, "HOST_CAPTURES")


def cells(*nodes, size="1G", page="2M"):
    args = []
    for cell, node in enumerate(nodes):
        binding = "" if node is None else f",host-nodes={node},policy=bind"
        args += [
            "-object",
            f"memory-backend-memfd,id=m{cell},size={size},hugetlb=on,"
            f"hugetlbsize={page},prealloc=on{binding}",
            "-numa",
            f"node,memdev=m{cell}",
        ]
    return args


def dedicated(root, smp, memory, *options):
    planned = plan("--sysroot", root, "--pin", "one-to-one", *options, QEMU, "-smp", smp, *memory)
    assert planned["problems"] == []
    return [cpu for vcpu in planned["vcpus"] for cpu in vcpu["cpus"]]


def test_48_tib_on_32_nodes_and_1792_cpus(tmp_path):
    make_sysroot(tmp_path, nodes=32, cores=28, threads=2, pages=786432)
    planned = plan(
        "--sysroot",
        tmp_path,
        "--pin",
        "one-to-one",
        "--host-nodes",
        "auto",
        QEMU,
        "-smp",
        "sockets=32,cores=28,threads=2",
        *cells(*[None] * 32, size="1536G"),
    )
    cpus = [vcpu["cpus"][0] for vcpu in planned["vcpus"]]
    assert sorted(cpus) == list(range(1792))
    for cell, backend in enumerate(planned["backends"]):
        [share] = backend["shares"]
        assert (share["pages"], share["cpus"]) == (
            786432,
            sorted(cpus[56 * cell : 56 * (cell + 1)]),
        )


def capture(name, tmp_path):
    subprocess.run(["tar", "-xf", CAPTURES / f"{name}.tar.gz", "-C", tmp_path], check=True)
    for counter in tmp_path.glob("sys/devices/system/node/*/hugepages/*/[fn]r*_hugepages"):
        counter.write_text("1024\n")
    return tmp_path


@needs_captures
def test_two_sockets_with_distant_siblings(tmp_path):
    root = capture("two-socket-smt", tmp_path)
    assert dedicated(root, "8,sockets=2,threads=2", cells(0, 1)) == [1, 17, 2, 18, 8, 24, 9, 25]
    assert dedicated(root, "10", cells(1)) == [*range(8, 16), 24, 25]


@needs_captures
def test_sub_numa_clusters(tmp_path):
    root = capture("sub-numa-clusters", tmp_path)
    assert dedicated(root, "4,threads=2", cells(1)) == [1, 41, 5, 45]
    planned = plan("--sysroot", root, "--host-nodes", "auto", QEMU, *cells(None, size="3G"))
    assert [share["node"] for share in planned["backends"][0]["shares"]] == [0, 2]


@needs_captures
def test_sparse_node_ids(tmp_path):
    root = capture("sparse-node-ids", tmp_path)
    assert dedicated(root, "4,sockets=2", cells(33, 73)) == [18, 19, 42, 43]


@needs_captures
def test_four_page_sizes(tmp_path):
    root = capture("arm-four-page-sizes", tmp_path)
    for page, pages in (("64K", 1024), ("2M", 32), ("32M", 2)):
        [backend] = plan("--sysroot", root, QEMU, *cells(2, size="64M", page=page))["backends"]
        assert [(s["node"], s["pages"], s["cpus"]) for s in backend["shares"]] == [
            (2, pages, list(range(64, 96)))
        ]
    assert dedicated(root, "3", cells(3, page="1G")) == [96, 97, 98]


@needs_captures
def test_hybrid_cores(tmp_path):
    root = capture("hybrid-cores", tmp_path)
    assert dedicated(root, "8", cells(0)) == [2, 4, 6, 8, 10, 12, 13, 14]
    assert dedicated(root, "14,threads=2", cells(0)) == [*range(2, 12), 0, 1, 12, 13]
