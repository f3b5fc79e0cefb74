"""A program that was written for the released library."""
import re
import subprocess
from pathlib import Path

from harness import HUGE
from make_sysroot import make_sysroot
from release import BUILD, NEW, SOURCE

USER = Path(__file__).with_name("library_user.cpp")
HEADERS = sorted((SOURCE / "prealloc").glob("*.hpp"))
# Every call that the released headers have and a user cannot make: private, or not the library's.
NOT_PUBLIC = {"grow_pool", "shrink_pool", "set_persistent", "compact", "at", "move", "exchange"}
NOT_PUBLIC |= {"runtime_error", "now", "bool", "return"}


def test_no_released_header_or_function_is_left_out_here():
    program = USER.read_text()
    assert len(HEADERS) > 0
    for header in HEADERS:
        assert f"#include <prealloc/{header.name}>" in program
        code = re.sub(r"//.*", "", header.read_text())
        functions = set(re.findall(r"\b([a-z][a-z_]*[a-z])\(", code)) - NOT_PUBLIC
        assert [name for name in functions if not re.search(rf"\b{name}\(", program)] == []


def test_it_builds_against_todays_installation_and_prints_the_same(tmp_path):
    make_sysroot(tmp_path / "root", nodes=2, cores=2, threads=2, pages=512)
    (tmp_path / "root/note").touch()
    prefix = tmp_path / "prefix"
    subprocess.run(["cmake", "--install", Path(NEW).parent, "--prefix", prefix], check=True)
    [installed] = prefix.rglob("libprealloc.a")

    def output(include, library):
        compiler = ["c++", "-std=c++20", "-Wall", "-Werror", "-I", include, USER, library]
        libraries = ["-lfmt", "-ltbb", "-lnuma", "-pthread"]
        subprocess.run([*compiler, *libraries, "-o", tmp_path / "user"], check=True)
        return subprocess.check_output([tmp_path / "user", tmp_path / "root", HUGE], text=True)

    old = output(SOURCE, BUILD / "prealloc/libprealloc.a")
    assert "\nfilled 4 0 " in old
    assert output(prefix / "include", installed) == old
