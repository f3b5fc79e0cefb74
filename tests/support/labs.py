"""Runs the launcher and a nested QEMU in the lab, and reads the lab's kernel."""
import contextlib
import re
import shlex
from collections import Counter, namedtuple

from harness import LAUNCHER, OWN_PROGRAMS, eventually
from initramfs import which
from numalab import Lab

NESTED = (
    "qemu-system-x86_64 -M pc -nodefaults -display none -accel tcg,thread=multi,tb-size=8 "
    "-bios /halt -daemonize"
)
LIBEXEC = "/usr/libexec/qemu-prealloc"
TRACE = "/sys/kernel/tracing"
# The function that zeroes a hugepage changed its name in Linux 6.11.
START_TRACING = f"""cd {TRACE}
for name in clear_huge_page folio_zero_user; do
    echo "p:zero $name $fields" 2>/dev/null >>kprobe_events
done
echo 1 >events/kprobes/zero/enable; echo never >/sys/kernel/mm/transparent_hugepage/enabled
"""
Zeroing = namedtuple("Zeroing", "thread cpu node address")


def parse_cpus(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def cell(name, mib, binding="", prealloc="on", kind="memfd,hugetlb=on"):
    """`binding` is a policy and its nodes, as in "bind 0-1"."""
    policy = ",policy={},host-nodes={}".format(*binding.split()) if binding else ""
    return (
        f" -object memory-backend-{kind},id={name},size={mib}M,prealloc={prealloc}"
        f"{policy} -numa node,memdev={name}"
    )


def shared_cell(*args, **kwargs):
    """One that is handed over, and so filled even for a stand-in such as `true`."""
    return cell(*args, **kwargs, kind="file,mem-path=/dev/hugepages,share=on")


def in_cgroup(name, *settings):
    """A script that enters a new cgroup beneath one with `settings`."""
    writes = "; ".join("echo {1} >{0}".format(*setting.split("=")) for setting in settings)
    return (
        f"cd /sys/fs/cgroup; echo +hugetlb +cpuset >cgroup.subtree_control; mkdir -p {name}/vm; "
        f"cd {name}; {writes}; echo $$ >vm/cgroup.procs; cd /tmp\n"
    )


class CheckedLab(Lab):
    """A script that fails here fails the test."""

    def sh(self, script, timeout=120):
        status, text = self.run(script, timeout)
        assert status == 0, text
        return text

    def write(self, path, text):
        self.sh(f"printf %s {shlex.quote(text)} >{path}")


class GuestLab(CheckedLab):
    nested = NESTED
    halt = b"\xf4" * 65536
    tools = ("numactl", "flock")
    zeroing_fields = "node=+0(%di):b10@54/64 at=%si"  # the node is in the top of the page's flags

    def __init__(self, shape, programs=(), files=None, **more):
        super().__init__(
            shape,
            [LAUNCHER, *OWN_PROGRAMS, *self.tools, *programs],
            {"/halt": self.halt, **(files or {})},
            **more,
        )

    def prepare(self):
        self.sh(f"[ -e /bin/qemu-prealloc ] || ln -s '{which(LAUNCHER)}' /bin/qemu-prealloc")
        for program in OWN_PROGRAMS:  # for a copy of the launcher in /usr/bin
            self.sh(f"mkdir -p {LIBEXEC}; cp '{program}' {LIBEXEC}")
        self.sh(f"fields='{self.zeroing_fields}'; {START_TRACING}")
        self.nodes = [
            int(n)
            for n in re.findall(
                r"\d+", self.sh("cd /sys/devices/system/node; ls -d node*/hugepages")
            )
        ]

    def await_systemd(self):
        states = ("running", "degraded")
        eventually(
            lambda: self.run("systemctl is-system-running")[1].strip() in states, seconds=300
        )

    @staticmethod
    def pool(node, counter="nr"):
        return f"/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/{counter}_hugepages"

    def set_pools(self, pages):
        self.sh("\n".join(f"echo {pages.get(n, 0)} >{self.pool(n)}" for n in self.nodes))
        assert self.pools() == {n: count for n, count in pages.items() if count}

    def pools(self, counter="nr"):
        counts = self.sh("cat " + " ".join(self.pool(n, counter) for n in self.nodes)).split()
        return {n: int(count) for n, count in zip(self.nodes, counts) if int(count)}

    @classmethod
    def command(cls, args, options="", name="g", front=""):
        launcher = "" if options is None else f"qemu-prealloc {options}"
        naming = f"-name {name},debug-threads=on -pidfile {name}.pid"
        return f"{front} {launcher} {cls.nested} {naming} {args}"

    def forget_zeroings(self):
        self.sh(f"echo >{TRACE}/trace")

    def start(self, *args, **kwargs):
        self.forget_zeroings()
        return self.sh(self.command(*args, **kwargs))

    def serve(self, options=""):
        """Starts the service, which `stop("service")` ends."""
        self.sh(
            f"qemu-prealloc serve {options} 2>service.log & echo $! >service.pid\n"
            "until grep -qs listening service.log; do sleep 0.1; done; rm service.log"
        )

    def stop(self, name="*"):
        """Kills guests, and waits until they have gone."""
        self.sh(
            f"for file in {name}.pid; do [ -e $file ] || continue; pid=$(cat $file); rm $file\n"
            "kill -9 $pid; while grep -qs '^State:.[^Z]' /proc/$pid/task/*/status; do :; done; done"
        )

    def pages(self, name="g"):
        """Where the guest's hugepages are, one count per backend."""
        lines = self.sh(f"grep ' huge ' /proc/$(cat {name}.pid)/numa_maps").splitlines()
        return [
            {int(node): int(n) for node, n in re.findall(r" N(\d+)=(\d+)", line)} for line in lines
        ]

    def zeroing_events(self):
        """Each page zeroed since the last start."""
        trace = self.sh(f"cat {TRACE}/trace")
        events = re.findall(r"-(\d+) +\[(\d+)\].* node=(\w+) at=(\w+)", trace)
        return [
            Zeroing(int(thread), int(cpu), int(node, 0), int(address, 0))
            for thread, cpu, node, address in events
        ]

    def zeroings(self):
        """The CPU, node and address of each page zeroed since the last start."""
        return [event[1:] for event in self.zeroing_events()]

    @contextlib.contextmanager
    def transparent_hugepages(self):
        """The kprobe sees only huge pages. QEMU asks for them for guest RAM."""
        setting = "/sys/kernel/mm/transparent_hugepage/enabled"
        self.sh(f"echo madvise >{setting}")
        try:
            yield
        finally:
            self.sh(f"echo never >{setting}")

    def zeroings_of_ram(self, mib, name="g"):
        """Those in the guest's mappings of that size."""
        mappings = re.findall(
            r"^(\w+)-(\w+) rw", self.sh(f"cat /proc/$(cat {name}.pid)/maps"), re.M
        )
        spans = [range(int(start, 16), int(end, 16)) for start, end in mappings]
        ram = [span for span in spans if len(span) == mib << 20]
        return [event for event in self.zeroing_events() if any(event.address in s for s in ram)]

    @contextlib.contextmanager
    def huge_allocations(self):
        """Yields a list that gets the CPU and the node of each huge page that a helper takes.

        A collapse zeroes in line, where no probe fits, right after it has allocated the page.
        """
        event, found = f"{TRACE}/events/kmem/mm_page_alloc", []
        self.sh(f"""echo 'order == 9 && comm ~ "prealloc-*"' >{event}/filter""")
        self.sh(f"echo >{TRACE}/trace; echo 1 >{event}/enable")
        try:
            yield found
        finally:
            self.sh(f"echo 0 >{event}/enable")
        zones = self.sh("awk '/^Node/ {node = $2 + 0} /start_pfn/ {print $2, node}' /proc/zoneinfo")
        starts = [tuple(map(int, zone.split())) for zone in zones.splitlines()]
        for cpu, pfn in re.findall(r"\[(\d+)\].* pfn=(0x\w\w+)", self.sh(f"cat {TRACE}/trace")):
            found.append((int(cpu), max(zone for zone in starts if zone[0] <= int(pfn, 0))[1]))

    def is_filled_in_place(self, name="g"):
        """Whether QEMU was told not to preallocate."""
        line = self.sh(f"cat /proc/$(cat {name}.pid)/cmdline")
        return bool(re.search('prealloc(=off|":false)', line))

    def zeroed_by(self):
        """The CPUs that zeroed each node's pages, and how many pages that was."""
        events = self.zeroings()
        counts = Counter(node for _, node, _ in events)
        return {n: ({cpu for cpu, node, _ in events if node == n}, counts[n]) for n in counts}

    def threads(self, name="g"):
        text = self.sh(
            f"cat /proc/$(cat {name}.pid)/task/*/status | grep -E '^(Name|Cpus_allowed_l)'"
        )
        return [
            (thread, parse_cpus(cpus))
            for thread, cpus in re.findall(r"Name:\t(.*)\nCpus_allowed_list:\t(.*)", text)
        ]

    def masks(self, name="g"):
        return [cpus for thread, cpus in sorted(self.threads(name)) if thread.startswith("CPU ")]

    def settled_masks(self, name="g"):
        eventually(lambda: self.run("grep -qs prealloc-compan /proc/[0-9]*/comm")[0] != 0)
        return self.masks(name)

    def reset(self):
        self.stop()
        eventually(lambda: self.run("grep -l ^prealloc- /proc/[0-9]*/comm")[1].count("comm\n"), 0)
        assert self.pools("free") == self.pools()
