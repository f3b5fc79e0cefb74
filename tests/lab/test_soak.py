import subprocess
import sys

from harness import LAUNCHER, PROJECT


def test_a_short_soak():
    soak = [sys.executable, PROJECT / "tools/soak.py", LAUNCHER, "--lab", "--launches", "24"]
    assert subprocess.call(soak) == 0
