"""Each released flag is used in earnest: asking for --help beside it would pass any flag."""
import pytest
from harness import memory
from initramfs import QEMU
from make_sysroot import make_sysroot
from release import NEW, OLD, released_flags, run

LAUNCH = "--pin numa --host-nodes auto --hugepages 2M --grow-pool --socket socket --config config"
RUN = f"{LAUNCH} --threads 1 --fill-cpus all --no-handover --report report -q --quiet -v --verbose"
GUEST = " ".join(memory("ram"))
BENCH = "--size 16M --page-size 2M --runs 1 --json --svg chart"
USES = {
    "run": [f"{RUN} -- true {GUEST}", f"--pin=0 --host-nodes=0 --fill-cpus=0-1 true {GUEST}"],
    "plan": [f"{RUN} --json --sysroot root {QEMU} {GUEST}"],
    "status": [
        "--json --sample 10ms --socket socket --config config",
        "--prometheus --sysroot root",
    ],
    "doctor": ["--json --user root --socket socket --config config"],
    "warm": [
        f"{LAUNCH} -q --quiet {QEMU} {GUEST}",
        "--size 4M --node 0 --page-size 2M --socket socket",
    ],
    "drain": ["--socket socket --config config", "--socket socket guest"],
    "bench start": [f"{BENCH} --pass-through --with=--no-handover"],
    "bench memory": [BENCH],
}
# These would run until stopped. The last word makes each stop once it has read all the others.
ENDLESS = {
    "status": ("--watch --sample 0.01 no-such-guest", "no running QEMU has the name"),
    "govern": (
        "--cgroups a.slice --interval 2s --dry-run --sysroot root --config config --high 4 --low 5",
        "the low mark must be below the high mark",
    ),
}
SERVE = ["--group", "root", "--max-stock", "4M"]
SERVICE_ADDS = "--socket --config --state-directory"


def test_no_released_command_or_flag_is_left_out_here():
    table = run(OLD, "--help").stdout.partition("\nCommands")[2].splitlines()[1:]
    commands = {*USES, *ENDLESS, "serve"}
    assert {row.split()[0] for row in table} == {command.split()[0] for command in commands}
    for command in commands:
        lines = [*USES.get(command, []), ENDLESS.get(command, [""])[0]]
        lines += [*SERVE, SERVICE_ADDS] if command == "serve" else []
        assert released_flags(command) <= set(" ".join(lines).replace("=", " ").split())


@pytest.mark.parametrize("program", [OLD, NEW], ids=["old", "new"])
@pytest.mark.parametrize("command", sorted({*USES, *ENDLESS}))
def test_every_flag_is_accepted(serve, tmp_path, program, command):
    make_sysroot(tmp_path / "root", nodes=2, cores=2, threads=2, pages=512)
    (tmp_path / "config").touch()
    (tmp_path / "socket").symlink_to(serve(program).socket)
    for line in USES.get(command, []):
        result = run(program, *command.split(), *line.split(), cwd=tmp_path)
        assert result.returncode in ((0, 1) if command == "doctor" else (0,)), result.stderr
    if command in ENDLESS:
        line, message = ENDLESS[command]
        assert message in run(program, command, *line.split(), cwd=tmp_path).stderr


@pytest.mark.parametrize("program", [OLD, NEW], ids=["old", "new"])
def test_every_flag_of_serve_is_accepted(serve, program):
    options = serve(program, "", *SERVE).options
    assert run(program, "warm", *options, "--size", "4M").returncode == 0
    assert run(program, "warm", *options, "--size", "6M").returncode == 125


@pytest.mark.parametrize("words", [["--version"], ["help"], ["-h"], ["-q", "true"], ["absent"]])
def test_the_program_without_a_command_ends_as_it_did(words):
    assert run(NEW, *words).returncode == run(OLD, *words).returncode
