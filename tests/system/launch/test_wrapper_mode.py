"""The launcher under QEMU's name, and how it finds the real one."""
import json
import shutil
import subprocess

import pytest
from harness import LAUNCHER, fake_qemu, memory
from initramfs import QEMU, output


pytestmark = pytest.mark.main_job


@pytest.fixture
def folders(tmp_path):
    """A link to the launcher in `link`, and a stand-in for QEMU that echoes in `real`."""
    for name in ("link", "copy", "real"):
        (tmp_path / name).mkdir()
    (tmp_path / "link" / QEMU).symlink_to(LAUNCHER)
    fake_qemu(tmp_path / "real", 'echo real "$@"', QEMU)
    return tmp_path


def wrap(folders, config, *args, path=("link", "real"), front=(), name=QEMU):
    (folders / "config").write_text(config)
    return subprocess.run(
        [*front, folders / "link" / name, *args],
        capture_output=True,
        text=True,
        timeout=20,
        check=False,
        env={
            "PATH": ":".join(str(folders / each) for each in path),
            "QEMU_PREALLOC_CONFIG": str(folders / "config"),
        },
    )


def test_every_argument_is_qemus(folders):
    assert wrap(folders, "", "--version", "plan", "-q").stdout == "real --version plan -q\n"
    assert "mem-path=/proc/self/fd/3" in wrap(folders, "", *memory()).stdout


def test_a_probe_is_a_bare_exec(folders):
    trace = folders / "trace"
    result = wrap(
        folders,
        'pin = "one-to-one"\nhugepages = "2M"\n',
        "-S",
        "-machine",
        "none",
        "-daemonize",
        front=[shutil.which("strace"), "-f", "-qq", "-o", trace, "-e", "clone,clone3,fork,vfork"],
    )
    assert (result.stdout, result.stderr, trace.read_text()) == (
        "real -S -machine none -daemonize\n",
        "",
        "",
    )


def test_the_configuration_names_the_real_qemu_even_beside_a_slip(folders):
    other = fake_qemu(folders, "echo other")
    assert wrap(folders, f'qemu = "{other}"\n').stdout == "other\n"
    assert wrap(folders, f'[qemu]\nkvm = "/absent"\n{QEMU} = "{other}"\n').stdout == "other\n"
    assert wrap(folders, f'qemu = "{other}"\npin = numa\n').stdout == "other\n"
    assert wrap(folders, f'pin = numa\r\nqemu = "{other}"\r\n').stdout == "other\n"
    (folders / "link/qemu-system-absent").symlink_to(LAUNCHER)
    lost = wrap(folders, "pin = numa\n", name="qemu-system-absent")
    assert lost.returncode == 127 and "config:1:" in lost.stderr


@pytest.mark.parametrize("path", [[], ["link"]])
def test_the_systems_qemu_is_found_whatever_the_path(folders, path):
    assert wrap(folders, "", "-version", path=path).stdout == output(QEMU, "-version") != ""


def test_nothing_makes_the_wrapper_call_itself(folders):
    version = output(QEMU, "-version")
    shutil.copy(LAUNCHER, folders / "copy" / QEMU)
    loop = fake_qemu(folders, f'exec {folders}/link/{QEMU} "$@"', "loop", is_script=True)
    for target in (folders / "link" / QEMU, folders / "copy" / QEMU, LAUNCHER, loop):
        config = f'qemu = "{target}"\n'
        assert wrap(folders, config, "-S", path=("copy", "link", "real")).stdout == "real -S\n"
        assert wrap(folders, config, "-version", path=("copy", "link")).stdout == version


def on_red_hat(folders, *command, path=("link",)):
    """Runs where /usr/libexec has a stand-in for qemu-kvm, and QEMU's user is qemu."""
    for name in ("libexec", "etc"):
        (folders / name).mkdir(exist_ok=True)
    fake_qemu(folders / "libexec", 'echo "QEMU emulator version 9.1.0 (red hat)" "$@"', "qemu-kvm")
    (folders / "etc/passwd").write_text("root:x:0:0::/:\nqemu:x:107:107::/:\n")
    script = 'mount --bind "$0/libexec" /usr/libexec && mount --bind "$0/etc" /etc && exec "$@"'
    variable = "PATH=" + ":".join(str(folders / name) for name in path)
    return subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, folders, "env", variable, *command],
        capture_output=True,
        text=True,
        timeout=20,
        check=False,
    )


@pytest.mark.parametrize("name", ["qemu-kvm", "kvm", QEMU])
def test_the_hosts_own_qemu_is_found_in_libexec_unless_path_has_one(folders, name):
    link = folders / "copy" / name
    link.symlink_to(LAUNCHER)
    assert on_red_hat(folders, link, "-S", path=["copy"]).stdout.endswith("(red hat) -S\n")
    assert on_red_hat(folders, LAUNCHER, name, "-S").stdout.endswith("(red hat) -S\n")
    fake_qemu(folders / "real", 'echo real "$@"', name)
    assert on_red_hat(folders, link, "-S", path=["copy", "real"]).stdout == "real -S\n"


def test_the_qemu_in_libexec_stands_for_no_other_target_and_no_path(folders):
    (folders / "link/qemu-system-absent").symlink_to(LAUNCHER)
    assert on_red_hat(folders, folders / "link/qemu-system-absent", "-S").returncode == 127
    assert on_red_hat(folders, LAUNCHER, "/absent/qemu-kvm", "-S").returncode == 127


def test_doctor_finds_red_hats_qemu_and_its_user(folders):
    findings = json.loads(on_red_hat(folders, LAUNCHER, "doctor", "--json").stdout)["findings"]
    said = {finding["check"]: finding["message"] for finding in findings}
    assert said["qemu"] == "/usr/libexec/qemu-kvm is QEMU 9.1"
    assert said["permissions"].startswith("qemu can")


def test_doctor_prescribes_no_program_of_debians_on_red_hat(folders):
    (folders / "etc").mkdir()
    (folders / "etc/redhat-release").touch()
    (folders / "etc/broken").write_text('qemu = "/absent"\npni = 1\n')
    said = on_red_hat(folders, LAUNCHER, "doctor", "--json", "--config", "/etc/broken").stdout
    assert "vi /etc/broken" in [finding["remedy"] for finding in json.loads(said)["findings"]]
    (folders / "etc/broken").write_text('qemu = "/absent"\n')
    said = on_red_hat(folders, LAUNCHER, "doctor", "--json", "--config", "/etc/broken").stdout
    assert "dnf reinstall qemu-kvm-core" in said and "apt-get" not in said


@pytest.mark.parametrize("name", ["qemu-kvm", "kvm"])
def test_a_link_for_a_qemu_that_the_host_lacks_runs_the_hosts_own(folders, name):
    """systemd-vmspawn, for one, takes a qemu-kvm on PATH before any qemu-system-*."""
    (folders / "link" / name).symlink_to(LAUNCHER)
    searching = ["/usr/bin/env", f"PATH={folders}/link:{folders}/real", name, "-S"]
    assert subprocess.run(searching, capture_output=True, check=False).stdout == b"real -S\n"
