import subprocess
import sys

import pytest
from harness import LAUNCHER, PROJECT


@pytest.mark.parametrize("memory", ["hugepages", "ordinary"])
def test_a_short_soak(memory):
    soak = [sys.executable, PROJECT / "tools/soak.py", LAUNCHER, "--lab", "--launches", "24"]
    assert subprocess.call([*soak, "--only", memory]) == 0
