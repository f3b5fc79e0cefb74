"""A lab whose nested guests run under KVM."""
import io
import json

import initramfs
import ram_check
from labs import GuestLab

KVM = "qemu-system-x86_64 -M pc -accel kvm -cpu host -nodefaults -display none"
CHECK_RAM = "-bios /ram-check"
SPIN = "-bios /ram-check-and-spin"
LINUX = f"-kernel /vmlinuz -initrd /initrd -append '{initramfs.KERNEL_ARGUMENTS}' -no-reboot"
HANG_SECONDS = 400  # a limit on hangs only: this is a guest within a guest, on a host that is busy


def linux_files(script, programs=()):
    """The files that LINUX boots. The guest runs `script`, and prints to its serial port."""
    initrd = io.BytesIO()
    initramfs.write(initrd, script, programs)
    return {"/vmlinuz": initramfs.KERNEL.read_bytes(), "/initrd": initrd.getvalue()}


class KvmLab(GuestLab):
    def __init__(self, shape, programs=(), files=None, **more):
        firmware = {"/ram-check": ram_check.build(), "/ram-check-and-spin": ram_check.build(True)}
        super().__init__(shape, programs, {**firmware, **(files or {})}, **more)

    def launch(self, args, options="", name="g", named_threads=True, front=""):
        """Starts a guest without -daemonize.

        Its consoles go to NAME.out, and warnings to NAME.err.
        """
        launcher = "" if options is None else f"qemu-prealloc --quiet {options}"
        threads = "on" if named_threads else "off"
        self.forget_zeroings()
        self.sh(
            f": >{name}.out; {front} {launcher} {KVM} -name {name},debug-threads={threads} "
            f"-chardev file,id=out,path={name}.out,mux=on -device isa-debugcon,chardev=out "
            f"-serial chardev:out {args} >{name}.err 2>&1 & echo $! >{name}.pid"
        )

    def wait_for(self, pattern, name="g"):
        """All that the guest has printed, once a whole line matches. Fails if the guest ends."""
        return self.sh(
            f'until grep -q "{pattern}" {name}.out && [ -z "$(tail -c 1 {name}.out)" ]; do\n'
            f"[ -e /proc/$(cat {name}.pid)/exe ] && [ $((tries += 1)) -lt {2 * HANG_SECONDS} ] ||\n"
            f"{{ cat {name}.err {name}.out; exit 1; }}; sleep 0.5; done; cat {name}.out",
            timeout=2 * HANG_SECONDS,
        )

    def check_ram(self, args, options="", name="g", firmware=CHECK_RAM, **more):
        """Starts a guest that writes all its RAM and reads it back, and returns its figures."""
        self.launch(f"{firmware} {args}", options, name, **more)
        return ram_check.parse(self.wait_for(ram_check.LAST_LINE, name))

    def warnings(self, name="g"):
        return self.sh(f"cat {name}.err")

    def zeroed_locally(self):
        """How many pages of each node of `quad` were zeroed, each of them by a CPU of that node."""
        zeroed = self.zeroed_by()
        assert all(cpu // 2 == node for node, (cpus, _) in zeroed.items() for cpu in cpus)
        return {node: count for node, (_, count) in zeroed.items()}

    def start_rival(self, cpu):
        self.sh(f"taskset -c {cpu} sh -c 'while :; do :; done' & echo $! >rival.pid")

    def kvm_numbers(self, files, name="g"):
        """Those that KVM has for the guest in debugfs."""
        text = self.sh(
            "cd /sys/kernel/debug; [ -d kvm ] || mount -t debugfs debug $PWD\n"
            f"cat $PWD/kvm/$(cat /tmp/{name}.pid)-*/{files}"
        )
        return [int(number) for number in text.split()]

    def vcpu_threads(self, name="g"):
        """The id of the thread that KVM last saw running each vCPU."""
        return self.kvm_numbers("vcpu*/pid", name)

    def status(self, options=""):
        return json.loads(self.sh(f"qemu-prealloc status --json {options}"))
