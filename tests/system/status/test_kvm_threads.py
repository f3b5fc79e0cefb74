"""`status` on the /proc of KVM hosts that the tests cannot boot."""
import json
from signal import SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGUSR1

import pytest
from harness import launcher
from make_sysroot import make_sysroot, write

# What stays unblocked in a thread that qemu_thread_create() made; 32 and 33 are glibc's own.
ANY_THREAD = {SIGKILL, SIGSTOP, 32, 33, SIGSEGV, SIGFPE, SIGILL}


@pytest.mark.parametrize(
    "target, vcpu_takes",
    [  # kvm_init_cpu_signals() adds SIGBUS only under KVM_HAVE_MCE_INJECTION
        ("x86_64", {SIGUSR1, SIGBUS}),
        ("aarch64", {SIGUSR1, SIGBUS}),
        ("ppc64", {SIGUSR1}),
        ("s390x", {SIGUSR1}),
        ("riscv64", {SIGUSR1}),
    ],
)
def test_unnamed_kvm_vcpus_are_found(tmp_path, target, vcpu_takes):
    program = f"qemu-system-{target}"
    everything = set(range(1, 65))
    unblocked = {
        100: everything - {SIGUSR1, SIGBUS},  # the main thread
        101: ANY_THREAD,  # RCU
        102: everything,  # a library's, started before QEMU blocked anything
        103: ANY_THREAD | vcpu_takes,
        104: {SIGKILL, SIGSTOP},  # a worker of the kernel's, for vhost or io_uring
        105: ANY_THREAD | vcpu_takes,
        106: ANY_THREAD,  # an I/O thread
    }
    make_sysroot(tmp_path, nodes=1, cores=8, threads=1, pages=0)
    write(tmp_path, "proc/100/cmdline", "")
    (tmp_path / "proc/100/cmdline").write_text(f"{program}\0-accel\0kvm\0-smp\0" + "2\0")
    for thread, signals in unblocked.items():
        blocked = sum(1 << (signal - 1) for signal in everything - signals)
        status = f"Name:\t{program[:15]}\nSigBlk:\t{blocked:016x}\nCpus_allowed_list:\t{thread % 8}"
        write(tmp_path, f"proc/100/task/{thread}/status", status)

    result = launcher("status", "--json", "--sample", "0.01", "--sysroot", tmp_path)
    [guest] = json.loads(result.stdout)["guests"]
    found = [(vcpu["index"], vcpu["thread"], vcpu["cpus"]) for vcpu in guest["vcpus"]]
    assert found == [(0, 103, [7]), (1, 105, [1])] and guest["vcpus_inferred"]
