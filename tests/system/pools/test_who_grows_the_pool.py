"""What --grow-pool does for a user, and beside the service's stock."""
import subprocess

from harness import copy_programs, eventually, mapped_pages, memory, pool

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def test_plan_and_run_agree_that_a_user_cannot_grow_the_pool(public):
    copy = copy_programs(public)
    line = ["--grow-pool", "--socket", "none", "true", *memory(mib=2 * pool("free") + 2)]
    planned, ran = (
        subprocess.run([*NOBODY, copy, verb, *line], capture_output=True, text=True, check=False)
        for verb in ("plan", "run")
    )
    assert (planned.returncode, ran.returncode) == (125, 125)
    assert planned.stderr == ran.stderr and "only root" in ran.stderr


def test_grow_pool_spares_kept_stock_and_adds_only_what_is_missing(serve, start):
    service = serve("[guest.kept]\nkeep-warm = true\n")
    total, free = pool("nr"), pool("free")
    start(["-S", "-name", "kept", *memory(mib=2 * (free - 10))], service.options).stop()
    eventually(service.stock, [("kept", "ready", free - 10)])
    files = service.files()
    guest = start(["-S", *memory()], [*service.options, "--grow-pool"])
    assert (mapped_pages(guest.pid), pool("nr"), pool("free")) == (32, total + 22, 0)
    assert service.files() == files and service.stock() == [("kept", "ready", free - 10)]
