"""The soak of ordinary RAM in the lab: guests that share a memory.max, which some do not fit.

Each round is played with plain QEMU, and then through the launcher. No guest may die the second
time that lived the first. For that to be fair, chance must not choose the OOM killer's victim: so a
guest that is to be killed is by far the largest, and starts while nothing else does.
"""
import itertools
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from lab_guests import (
    ALIVE,
    CGROUPS,
    HUNG,
    KILLED,
    LOCKED,
    PREALLOCATED,
    UNPINNED_VFIO,
    VFIO,
    Guest,
    await_helpers,
    backend,
    sh,
)
from numalab import Lab

# Plain QEMU touches none of the RAM of these. The values are the launcher's options.
LAZY = {"always": "--prealloc always", "background": "--prealloc always --background-fill"}
KINDS = ["preallocated", "locked", "vfio", "shared", *LAZY]
# The MiB that the limit leaves beside a guest's RAM and QEMU's own memory.
SPARE = {"fitting": [200, 260], "barely fitting": [16, 48, 96, 112, 128], "too large": [-48, -96]}
QEMUS_OWN_MIB, LOCKED_QEMUS_OWN_MIB = 24, 128
SET_UP = f"""set -e; echo +memory >{CGROUPS}/cgroup.subtree_control
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled"""


@dataclass(frozen=True)
class Start:
    name: str
    kind: str
    mib: int

    def arguments(self) -> str:
        return {
            "preallocated": PREALLOCATED,
            "locked": LOCKED,
            "vfio": VFIO,
            "unpinned": UNPINNED_VFIO,
            "shared": backend(self.mib, "memfd,share=on,prealloc=on"),
        }.get(self.kind, "")

    def need_mib(self) -> int:
        return self.mib + (LOCKED_QEMUS_OWN_MIB if self.kind == "locked" else QEMUS_OWN_MIB)


@dataclass(frozen=True)
class Round:
    """The neighbours start together, and then the newcomers, of which the first has that `fit`."""

    neighbours: list[Start]
    newcomers: list[Start]
    fit: str
    room_mib: int  # what the limit leaves once the neighbours are there


def draw_giant(rng: random.Random, newcomer: str, neighbours: list[str]) -> Start:
    """A start that could never be filled, and that harms nobody if it is left alone."""
    if "vfio" in neighbours:
        kind = "vfio"  # QEMU rejects it, as the lab's one device is busy
    else:
        kind = rng.choice([*LAZY] if newcomer == "vfio" else [*LAZY, "unpinned"])
    return Start(f"giant-{kind}", kind, 1024)


def draw_rounds(rng: random.Random) -> Iterator[Round]:
    """The first six have every kind and every fit, and the first eighteen every pair of those."""
    kinds, fits = rng.sample(KINDS, len(KINDS)), list(SPARE)
    for number in itertools.count():
        kind, fit = kinds[number % len(kinds)], fits[(number + number // len(kinds)) % len(fits)]
        others = rng.sample([each for each in KINDS if each != kind], 2)
        neighbours = [Start(f"neighbour-{each}", each, rng.choice([24, 40])) for each in others]
        newcomers = [Start(f"newcomer-{kind}", kind, rng.choice([288, 320]))]
        room = newcomers[0].need_mib() + rng.choice(SPARE[fit])
        if fit != "too large":
            newcomers.append(draw_giant(rng, kind, others))
            room += QEMUS_OWN_MIB
        yield Round(neighbours, newcomers, fit, room)


@dataclass(frozen=True)
class Outcome:
    fate: str
    is_full: bool
    said: str


def play(lab: Lab, round_: Round, is_plain: bool) -> dict[Start, Outcome]:
    guests: dict[Start, Guest] = {}

    def start_together(starts: list[Start]) -> None:
        for start in starts:
            options = None if is_plain else LAZY.get(start.kind, "")
            guests[start] = Guest(lab, start.name, start.mib, start.arguments(), options, "shared")
        if HUNG not in [guests[start].fate() for start in starts]:
            await_helpers(lab)

    group = f"{CGROUPS}/shared"
    sh(lab, f"mkdir {group}; echo 1G >{group}/memory.max")
    start_together(round_.neighbours)
    sh(lab, f"cd {group}; echo $(($(cat memory.current) + {round_.room_mib << 20})) >memory.max")
    start_together(round_.newcomers)
    outcomes = {}
    for start, guest in guests.items():
        fate = guest.fate()
        outcomes[start] = Outcome(fate, fate == ALIVE and guest.is_full(), guest.stderr())
        guest.end()
    await_helpers(lab)
    sh(lab, f"rmdir {group}")
    return outcomes


def compare(lab: Lab, round_: Round, seen: Counter[str]) -> Iterator[str]:
    """What was worse through the launcher."""
    plain, launched = play(lab, round_, is_plain=True), play(lab, round_, is_plain=False)
    seen.update([round_.fit, round_.newcomers[0].kind])
    seen["killed under plain QEMU"] += sum(each.fate == KILLED for each in plain.values())
    has_room = round_.neighbours + (round_.newcomers[:1] if round_.fit == "fitting" else [])
    for start, ours in launched.items():
        if plain[start].fate != ALIVE:
            continue
        if ours.fate != ALIVE:
            yield f"{start.name} lives under plain QEMU, but here: {ours.fate}\n{ours.said}"
        elif not ours.is_full and (plain[start].is_full or start in has_room):
            yield f"{start.name} has not got all its RAM\n{ours.said}"


def soak_ordinary_ram(launcher: str, launches: int, seed: int) -> int:
    program = Path(launcher).resolve()
    lab = Lab("duo", [f"{program}{part}" for part in ("", "-service", "-ctl")], iommu=1)
    seen: Counter[str] = Counter()
    faults: list[str] = []
    try:
        sh(lab, f"ln -sf '{program}' /bin/qemu-prealloc\n{SET_UP}")
        for round_ in itertools.islice(draw_rounds(random.Random(seed)), launches // 4):
            faults += [f"In {round_}:\n{fault}" for fault in compare(lab, round_, seen)]
    finally:
        lab.close()
    print("Seen:", ", ".join(f"{count} {kind}" for kind, count in sorted(seen.items())))
    faults += [f"there was no {kind} start" for kind in [*KINDS, *SPARE] if not seen[kind]]
    print("\n".join(faults) or "No guest has died that lives under plain QEMU.")
    return 1 if faults else 0
