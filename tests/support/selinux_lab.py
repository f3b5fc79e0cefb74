"""A lab with systemd and libvirt under Debian's SELinux policy, enforcing. Node 1 has CPUs 4-7."""
import re
import shutil
import subprocess
from pathlib import Path

from harness import PROJECT, eventually
from host_lab import CONFIG, FILES, WRAPPER, libvirt_files
from initramfs import closure, which
from labs import LIBEXEC, OWN_PROGRAMS, GuestLab

UNPACKED = PROJECT / "build/selinux"
MODULE = PROJECT / "tools/packaging/selinux/qemu_prealloc.cil"
POOLS = {0: 64, 1: 64}
ADMINISTRATOR = "unconfined_u:unconfined_r:unconfined_t:s0-s0:c0.c1023"
STORE_SETTINGS = "module-store = direct\nexpand-check = 0\nbzip-blocksize = 0\nremove-hll = true\n"
DOMAIN = """<domain type='qemu'><name>{name}</name><memory unit='MiB'>{mib}</memory>
<memoryBacking><hugepages/><source type='{source}'/><access mode='{access}'/></memoryBacking>
<vcpu>2</vcpu><numatune><memory nodeset='1'/></numatune>
<os><type arch='x86_64' machine='pc'>hvm</type><loader type='rom'>/usr/share/halt</loader></os>
<features><tcg><tb-cache unit='MiB'>8</tb-cache></tcg></features>
<devices><emulator>{emulator}</emulator>
<controller type='usb' model='none'/><memballoon model='virtio'/></devices></domain>"""


def tool(name):
    found = [*UNPACKED.glob(f"sbin/{name}"), *UNPACKED.glob(f"usr/sbin/{name}")]
    assert found, f"there is no {name} in {UNPACKED}; run tools/test selinux"
    return found[0]


def is_ours(denial):
    """All but those that only libvirt, systemd or the real QEMU have a part in."""
    return bool(
        re.search('qemu.prealloc|hugetlbfs|memfd:|comm="(prealloc-|sed|mkdir|mv|rm)', denial)
    )


class Store:
    """A policy that is compiled under a folder, and not loaded."""

    def __init__(self, root):
        self.root = root

    @classmethod
    def of_debian(cls, root):
        shutil.copytree(UNPACKED / "etc/selinux", root / "etc/selinux")
        (root / "var/lib/selinux").mkdir(parents=True)
        (root / "etc/selinux/semanage.conf").write_text(
            f"{STORE_SETTINGS}compiler-directory = {UNPACKED}/usr/libexec/selinux/hll\n"
            f"[setfiles]\npath = {tool('setfiles')}\nargs = -q -c $@ $<\n[end]\n"
            f"[sefcontext_compile]\npath = {tool('sefcontext_compile')}\nargs = $@\n[end]\n"
        )
        shipped = UNPACKED / "usr/share/selinux/default"
        modules = [
            shipped / f"{name}.pp.bz2" for name in (shipped / ".modules").read_text().split()
        ]
        return cls(root).install(100, *modules, PROJECT / "tests/selinux/lab.cil")

    def install(self, priority, *modules):
        options = ["-p", self.root, "-s", "default", "--noreload", "-X", str(priority), "-i"]
        subprocess.run([tool("semodule"), *options, *modules], check=True)
        return self

    def extended(self, root, module):
        return Store(shutil.copytree(self.root, root, dirs_exist_ok=True)).install(200, module)

    def files(self, folder):
        paths = filter(Path.is_file, (self.root / folder).rglob("*"))
        return {f"/{path.relative_to(self.root)}": path.read_bytes() for path in paths}


def selinux_files():
    """SELinux's settings and programs, each where the policy expects it."""
    programs = {
        "/sbin/load_policy": tool("load_policy"),
        "/sbin/setfiles": tool("setfiles"),
        "/sbin/restorecon": tool("setfiles"),
        "/usr/sbin/semodule": tool("semodule"),
        "/usr/sbin/sefcontext_compile": tool("sefcontext_compile"),
        "/bin/sh": which("dash"),
        **{f"{LIBEXEC}/{Path(path).name}": path for path in OWN_PROGRAMS},
    }
    libraries = set().union(*(closure(str(path)) - {str(path)} for path in programs.values()))
    return {
        **{path: Path(path).read_bytes() for path in libraries},
        **{path: Path(source).read_bytes() for path, source in programs.items()},
        "/etc/selinux/config": b"SELINUX=enforcing\nSELINUXTYPE=default\n",
        "/etc/selinux/semanage.conf": STORE_SETTINGS.encode(),
    }


class SelinuxLab(GuestLab):
    """Scripts run as an administrator would, unconfined."""

    def __init__(self, store, files=None):
        host = {**FILES, **libvirt_files(), **store.files("etc/selinux"), **selinux_files()}
        host["/etc/libvirt/qemu.conf"] = (
            host["/etc/libvirt/qemu.conf"].replace(b'"none"', b'"selinux"')
            + b"remember_owner = 0\n"
        )
        host["/var/lib/.keep"] = host["/var/log/.keep"] = host["/var/cache/.keep"] = b""
        super().__init__(
            "duo",
            [
                "systemctl",
                "journalctl",
                "virsh",
                "stat",
                "sleep",
                "setpriv",
                "tail",
                "/lib/systemd/systemd",
            ],
            {**host, **(files or {})},
            kernel_arguments="security=selinux audit=1 audit_backlog_limit=8192 log_buf_len=16M",
            init=str(PROJECT / "tests/selinux/boot"),
        )

    def prepare(self):
        self.context = None
        super().prepare()
        self.await_systemd()
        self.context = ADMINISTRATOR
        # As for any guest under TCG, with or without the launcher.
        self.sh(
            "cd /sys/fs/selinux; echo 1 | tee booleans/virt_use_execmem booleans/allow_execmem\n"
            "echo 1 >commit_pending_bools"
        )
        self.sh("systemctl start systemd-journald libvirtd", 300)
        assert self.sh("cat /sys/fs/selinux/enforce") == "1"

    def run(self, script, timeout=120):
        return self.run_as(self.context, script, timeout)

    def run_as(self, context, script, timeout=120):
        """With no context, the script stays in the kernel's domain, which may take any label."""
        become = f"printf {context} >/proc/self/attr/current\n" if context else ""
        return super().run(f"{become}PATH=$PATH:/usr/sbin:/sbin\n{script}", timeout)

    def configure(self, text=""):
        self.write(CONFIG, f'pin = "one-to-one"\n{text}\n[service]\nguest-group = "libvirt-qemu"\n')

    def define(self, name="g", mib=32, source="file", access="shared", emulator=WRAPPER):
        self.write("domain.xml", DOMAIN.format(**locals()))
        self.sh("virsh -q define domain.xml", 600)

    def try_to_start(self, name="g"):
        self.forget_zeroings()
        return self.run(f"virsh -q start {name} && cp /run/libvirt/qemu/{name}.pid .", 600)

    def start_domain(self, name="g", **settings):
        self.define(name, **settings)
        status, said = self.try_to_start(name)
        assert status == 0, said

    def pid(self, name="g"):
        return int(self.sh(f"cat {name}.pid"))

    def service_pid(self):
        return int(self.sh("systemctl show -P MainPID qemu-prealloc"))

    def label_of_process(self, pid):
        return self.sh(f"cat /proc/{pid}/attr/current").rstrip("\0\n")

    def huge_files(self, pid):
        """The label of each of the process's hugetlb files, by its path in /proc."""
        listed = self.run(f"/usr/bin/stat -Lc '%o %n %C' /proc/{pid}/fd/* 2>/dev/null")[1]
        return dict(re.findall(r"^2097152 (\S+) (\S+)$", listed, re.M))

    def denials(self):
        """Those since the last call, each with the program that met it."""
        self.sh("journalctl --sync")
        records = re.findall(r"type=(1[34]00) audit\(\S+:(\d+)\): (.*)", self.sh("dmesg -c", 600))
        programs = {
            serial: re.search(r" exe=\S+", text)[0]
            for kind, serial, text in records
            if kind == "1300" and " exe=" in text
        }
        return [text + programs.get(serial, "") for _, serial, text in records if "denied" in text]

    def reset(self):
        self.run(
            "systemctl stop qemu-prealloc; rm -f *.pid /var/lib/qemu-prealloc/*\n"
            "for name in $(virsh -q list --all --name)\n"
            'do virsh "destroy $name; undefine $name"; done',
            300,
        )
        eventually(lambda: self.pools("free") == self.pools(), seconds=60)
