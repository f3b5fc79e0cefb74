"""Real cgroup v2 and real tasks; only /proc/stat is made up. Cores are CPUs 0-1, 2-3 | 4-5, 6-7."""
import pytest
from harness import PROJECT, eventually
from labs import parse_cpus

LAB = {
    "shape": "duo",
    "programs": ["bash"],
    "files": {"/measure-governor": (PROJECT / "tools/measure-governor").read_bytes()},
}
POOLS = {}
ALL = set(range(8))
WORK = "/sys/fs/cgroup/work"
GOVERN = "qemu-prealloc govern --sysroot /fake --cgroups work --interval 0.1"


class Governed:
    def __init__(self, lab):
        self.lab = lab
        self.ticks, self.stolen = 0, dict.fromkeys(ALL, 0)
        lab.sh(f"mkdir -p /fake/proc /fake/sys/module {WORK}")
        self.feed(0)

    def task(self, name, script, front=""):
        self.lab.sh(f"echo $$ >{WORK}/cgroup.procs; {front} sh -c '{script}' & echo $! >{name}.pid")

    def start(self, options=""):
        self.lab.sh(
            f"{GOVERN} {options} 2>log & echo $! >governor.pid; "
            "until grep -qs governing log; do sleep 0.1; done"
        )

    def terminate(self):
        self.lab.sh(
            "pid=$(cat governor.pid); rm governor.pid; kill $pid; "
            "while [ -e /proc/$pid/exe ]; do sleep 0.1; done"
        )

    def feed(self, percent, contended=ALL):
        """Lets one second pass, with that much steal on each of those CPUs."""
        self.ticks += 100
        self.stolen.update({cpu: self.stolen[cpu] + percent for cpu in contended})
        lines = "".join(
            f"cpu{cpu} {self.ticks - stolen} 0 0 0 0 0 0 {stolen} 0 0\\n"
            for cpu, stolen in self.stolen.items()
        )
        self.lab.sh(f"printf '{lines}' >/fake/stat; mv /fake/stat /fake/proc/stat")

    def mask(self, name):
        return parse_cpus(
            self.lab.sh(f"grep Cpus_allowed_list /proc/$(cat {name}.pid)/status | cut -f2")
        )

    def runs_on(self, name):
        return int(self.lab.sh(f"cut -d' ' -f39 /proc/$(cat {name}.pid)/stat"))

    def step(self, percent, cpus, contended=ALL):
        self.feed(percent, contended)
        self.lab.sh("sleep 0.3")
        eventually(lambda: self.mask("busy"), cpus)
        assert self.runs_on("busy") in cpus


@pytest.fixture
def guest(lab):
    governed = Governed(lab)
    governed.task(
        "busy", "taskset -p 80 $$; taskset -p ff $$; while :; do :; done"
    )  # starts on CPU 7
    yield governed
    lab.stop()
    lab.sh(f"rmdir {WORK}; rm -rf /fake log; echo -cpuset >/sys/fs/cgroup/cgroup.subtree_control")


def test_busy_tasks_leave_the_cores_taken_away_and_come_back(guest):
    guest.start()
    for percent, cpus in [
        (9, ALL - {6, 7}),
        (9, {0, 1, 4, 5}),
        (3, {0, 1, 4, 5}),
        (9, {0, 1}),
        (50, {0, 1}),
        (0, {0, 1, 4, 5}),
        (1, ALL - {6, 7}),
        (0, ALL),
        (9, ALL - {6, 7}),
    ]:
        guest.step(percent, cpus)
    guest.terminate()
    assert guest.mask("busy") == ALL
    assert "cpuset" not in guest.lab.sh("cat /sys/fs/cgroup/cgroup.subtree_control")


def test_the_one_contended_core_goes_and_stays_out_although_steal_is_gone(guest):
    guest.start()
    for percent in (50, 0, 0, 0):
        guest.step(percent, ALL - {2, 3}, contended={2, 3})
    assert "giving back" not in guest.lab.sh("cat log")


def test_a_pinned_task_keeps_its_cpu_and_its_pin(guest):
    guest.task("pinned", "while :; do sleep 1; done", "taskset -c 7")
    guest.task("partly", "while :; do sleep 1; done", "taskset -c 2,6")
    guest.start()
    for cpus in (ALL - {4, 5}, {2, 3, 6, 7}, {2, 3, 6, 7}):
        guest.step(9, cpus)
        eventually(lambda: guest.mask("pinned"), {7})
    guest.terminate()
    assert (guest.mask("busy"), guest.mask("pinned"), guest.mask("partly")) == (ALL, {7}, {2, 6})


def test_the_next_start_undoes_a_crash(guest):
    guest.lab.sh(
        f"echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control; echo 0-5 >{WORK}/cpuset.cpus"
    )
    guest.start()
    guest.step(9, {0, 1, 4, 5})
    assert "another governor" in guest.lab.run(GOVERN)[1]
    guest.lab.stop("governor")
    assert guest.mask("busy") == {0, 1, 4, 5}
    guest.lab.sh("rm log")
    guest.start()
    assert guest.lab.sh(f"cat {WORK}/cpuset.cpus") == "0-5\n" and guest.mask("busy") == set(
        range(6)
    )


def test_a_cpuset_that_someone_else_sets_meanwhile_survives(guest):
    other = "/sys/fs/cgroup/other"
    guest.start()
    guest.step(9, ALL - {6, 7})
    guest.lab.sh(f"mkdir {other}; echo 2-3 >{other}/cpuset.cpus")
    guest.terminate()
    assert guest.lab.sh(f"cat {other}/cpuset.cpus; rmdir {other}") == "2-3\n"
    assert guest.mask("busy") == ALL


def test_cpus_may_be_unplugged_and_plugged_meanwhile(guest):
    guest.start()
    guest.step(9, ALL - {6, 7})
    guest.lab.sh("echo 0 | tee /sys/devices/system/cpu/cpu[45]/online")
    try:
        guest.step(3, {0, 1, 2, 3})
    finally:
        guest.lab.sh("echo 1 | tee /sys/devices/system/cpu/cpu[45]/online")
    guest.step(3, ALL - {6, 7})


def test_a_mask_caught_in_the_middle_of_a_hot_plug_is_not_taken_for_a_pin(guest):
    guest.start("--interval 0.01")
    guest.step(9, ALL - {6, 7})
    guest.lab.sh(
        "for round in $(seq 12); do for state in 0 1; do\n"
        "echo $state | tee /sys/devices/system/cpu/cpu[3-5]/online; done; done"
    )
    guest.step(3, ALL - {6, 7})


def test_a_dry_run_only_prints(guest):
    guest.start("--dry-run")
    guest.step(9, ALL)
    eventually(lambda: "would take CPUs 6-7" in guest.lab.sh("cat log"))
    assert guest.lab.run(f"ls {WORK}/cpuset.cpus")[0] != 0


def test_it_stands_down_for_the_kernels_own_governor(guest):
    guest.start()
    guest.step(9, ALL - {6, 7})
    guest.lab.sh("mkdir /fake/sys/module/steal_governor; rm governor.pid")
    eventually(lambda: "standing down" in guest.lab.sh("cat log"))
    assert guest.mask("busy") == ALL


def test_the_operators_script_times_both_ways(lab):
    table = [
        line.split()
        for line in lab.sh("bash /measure-governor 1 sleep 2").splitlines()
        if line[0] == "1"
    ]
    assert [row[1] for row in table] == ["off", "on"] and all(float(row[2]) >= 2 for row in table)
