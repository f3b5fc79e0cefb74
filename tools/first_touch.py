#!/usr/bin/python3
"""Measure the worst first touch of guest RAM in a background fill, and with no fill.

Two busy processes run for each CPU. The script writes to random pages of a paused guest's
RAM, so it takes the faults that a vCPU would, and waits for the same locks.

Run it as: tools/with-hugepages 4096 tools/first_touch.py build/qemu-prealloc
"""
import argparse
import contextlib
import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import Iterator

from paused_guest import command_line, paused_guest

PAUSE_SECONDS = 0.0003  # between touches, so that the workers get to most pages first


@contextlib.contextmanager
def busy_host() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for cpu in 2 * sorted(os.sched_getaffinity(0)):
            spin = ["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"]
            # A session each, like the companion: the scheduler may share the CPUs out by session.
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *spin], start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        yield


def mapping_of(pid: int, size: int) -> range:
    ends = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.M)
    mappings = (range(int(start, 16), int(end, 16)) for start, end in ends)
    return next(mapping for mapping in mappings if len(mapping) == size)


def is_full(pid: int, size: int) -> bool:
    return bool(
        re.search(rf"HugetlbPages:\s+{size >> 10} ", Path(f"/proc/{pid}/status").read_text())
    )


def touch(command: list[str], size: int, page: int, most: int | None = None) -> list[float]:
    """The milliseconds of each touch, until the RAM is full or `most` have been made."""
    times: list[float] = []
    with paused_guest(command) as guest:
        with open(f"/proc/{guest.pid}/mem", "r+b", buffering=0) as ram:
            addresses = mapping_of(guest.pid, size)[::page]
            for address in random.sample(addresses, len(addresses))[:most]:
                if is_full(guest.pid, size):
                    break
                start = time.perf_counter()
                os.pwrite(ram.fileno(), b"1", address)
                times.append(1000 * (time.perf_counter() - start))
                resume = time.perf_counter() + PAUSE_SECONDS
                while time.perf_counter() < resume:  # a booting vCPU does not sleep either
                    pass
            if not times:
                raise SystemExit("no touch met a running fill; try a larger --mib")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--mib", type=int, default=8192)
    parser.add_argument("--page-mib", type=int, default=2)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    launcher = [args.launcher, "--config", os.devnull, "--socket", "none"]
    source, sizes = f"memfd,hugetlb=on,hugetlbsize={args.page_mib}M", (
        args.mib << 20,
        args.page_mib << 20,
    )
    behind = [*launcher, "--background-fill", *command_line(args.mib, True, source)]
    unfilled = command_line(args.mib, False, source)
    worst: dict[str, list[float]] = {"no fill": [], "mid-fill": []}
    touches = 0
    with busy_host():
        for _ in range(args.runs):
            times = touch(behind, *sizes)
            touches += len(times)
            worst["mid-fill"].append(max(times))
            worst["no fill"].append(max(touch(unfilled, *sizes, len(times))))
    print(f"{args.mib} MiB, {args.runs} runs, {touches} touches in each case")
    print(f"{'Worst touch':12}{'of a median run':>18}{'of all':>12}")
    for name, times in worst.items():
        print(f"{name:12}{statistics.median(times):15.1f} ms{max(times):9.1f} ms")
    median = statistics.median(worst["mid-fill"]) / statistics.median(worst["no fill"])
    highest = max(worst["mid-fill"]) / max(worst["no fill"])
    print(f"{'ratio':12}{median:18.2f}{highest:12.2f}")


if __name__ == "__main__":
    main()
