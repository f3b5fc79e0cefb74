#!/usr/bin/python3
"""Run `qemu-prealloc bench memory` inside a real guest, placed in four ways, and print the table.

The guest gets a node for each of the host's. Run it as root, after `tools/setup demo`, on a host
with several nodes and KVM. On one node, or under TCG, it runs but says little.
"""
import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import initramfs

# name: whether the memory is bound, and --pin
CONFIGURATIONS = {
    "unbound": (False, "none"),
    "memory bound": (True, "none"),
    "numa": (True, "numa"),
    "one-to-one": (True, "one-to-one"),
}


def host_nodes(launcher: str) -> dict[int, int]:
    """The number of CPUs that are free to dedicate, on each node that has some."""
    status = json.loads(subprocess.check_output([launcher, "status", "--json"]))
    free = {
        node["node"]: len(node["cpus"]) - len(node["dedicated_cpus"]) for node in status["nodes"]
    }
    return {node: count for node, count in free.items() if count}


def run_guest(
    args: argparse.Namespace, nodes: list[int], initrd: str, configuration: str
) -> tuple[float, float]:
    """Returns the triad's GB/s and the latency in ns, within a guest node, averaged over them."""
    bound, pin = CONFIGURATIONS[configuration]
    command = [
        args.launcher,
        "-q",
        "--grow-pool",
        "--pin",
        pin,
        initramfs.QEMU,
        "-accel",
        args.accel,
        "-cpu",
        "host" if args.accel == "kvm" else "Nehalem,-cx16",
        "-smp",
        f"sockets={len(nodes)},cores={args.vcpus}",
        "-m",
        str(args.mib * len(nodes)),
        *initramfs.boot_arguments(initrd),
    ]
    for cell, node in enumerate(nodes):
        binding = f",host-nodes={node},policy=bind" if bound else ""
        command += [
            "-object",
            f"memory-backend-memfd,id=m{cell},size={args.mib}M,hugetlb=on," f"prealloc=on{binding}",
            "-numa",
            f"node,memdev=m{cell}",
        ]
    console = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        check=False,
    ).stdout
    try:
        pairs = json.loads(console.split("BEGIN")[1].split("END")[0])["pairs"]
    except (IndexError, ValueError):
        sys.exit(f"guest_bench: the {configuration} guest gave no result; its console:\n{console}")
    local = [pair for pair in pairs if pair["cpu_node"] == pair["memory_node"]]
    return (
        statistics.mean(pair["triad_gb_per_s"] for pair in local),
        statistics.mean(pair["latency_ns"] for pair in local),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--accel", choices=["kvm", "tcg"], default="kvm")
    parser.add_argument(
        "--vcpus", type=int, help="per node; default: half of the smallest node's CPUs"
    )
    parser.add_argument("--mib", type=int, default=4096, help="of guest RAM per node")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    nodes = host_nodes(args.launcher)
    launcher = Path(initramfs.which(args.launcher)).resolve()
    ctl = launcher.with_name("qemu-prealloc-ctl")
    if not ctl.exists():  # it is installed
        ctl = launcher.parents[1] / "libexec/qemu-prealloc" / ctl.name
    args.vcpus = args.vcpus or max(1, min(nodes.values()) // 2)

    results: dict[str, list[tuple[float, float]]] = {name: [] for name in CONFIGURATIONS}
    with tempfile.NamedTemporaryFile() as initrd:
        initramfs.write(
            initrd,
            f"dmesg -n 1; echo BEGIN; qemu-prealloc bench memory --json --runs 1 "
            f"--size {args.mib // 4}M 2>&1 | cat; echo END; stty sane; poweroff -f",
            [args.launcher, str(ctl)],
        )
        for _ in range(args.runs):
            for name, runs in results.items():
                runs.append(run_guest(args, list(nodes), initrd.name, name))
    print(
        f"{len(nodes)} x {args.vcpus} vCPUs under {args.accel}; "
        f"medians of {args.runs} interleaved runs\n"
    )
    print(f"{'configuration':<14} {'triad, GB/s a node':>19} {'latency, ns':>12}")
    for name, runs in results.items():
        triad, latency = (statistics.median(column) for column in zip(*runs))
        print(f"{name:<14} {triad:>19.1f} {latency:>12.0f}")


if __name__ == "__main__":
    main()
