#!/usr/bin/python3
"""Compare the `ready_ms` of a start's report with a stopwatch on QEMU's monitor."""
import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from paused_guest import command_line, paused_guest

# The launcher's options, and QEMU's.
STARTS: dict[str, tuple[list[str], list[str]]] = {
    "locked": ([], ["-overcommit", "mem-lock=on"]),
    "filled": (["--prealloc", "always"], []),
    "delegated": (["--prealloc", "always", "--no-handover"], []),
    "background": (["--prealloc", "always", "--background-fill"], []),
    "only pinned": (["--pin", "0"], []),
}


def reported_ms(report: Path) -> float:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if ready_ms := json.loads(report.read_text())["ready_ms"]:
            return float(ready_ms)
    raise SystemExit(f"the start was not timed: {report.read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--mib", type=int, default=2048)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    print(f"{'':12}{'stopwatch':>12}{'ready_ms / stopwatch: median':>31}{'least':>7}{'most':>7}")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as report:
        run = [args.launcher, "--config", os.devnull, "--socket", "none", "--report", report.name]
        for name, (ours, qemus) in STARTS.items():
            command = [*run, *ours, *command_line(args.mib, False, "ram"), *qemus]
            times, ratios = [], []
            for _ in range(args.runs):
                with paused_guest(command) as guest:
                    times.append(guest.start_ms)
                    ratios.append(reported_ms(Path(report.name)) / guest.start_ms)
            print(
                f"{name:12}{statistics.median(times):9.0f} ms{statistics.median(ratios):31.2f}"
                f"{min(ratios):7.2f}{max(ratios):7.2f}"
            )


if __name__ == "__main__":
    main()
