import subprocess
import sys

import psutil

from transom.demo import tether

PARENT = """
import subprocess, sys
held = subprocess.Popen([sys.executable, *sys.argv[1:], "sleep", "600"], stdin=subprocess.PIPE)
held.wait()
"""


def test_a_killed_parent_takes_its_command_and_scratch_folder_with_it(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-c", PARENT, tether.__file__, scratch]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        child.suspend()
        parent.kill()
        parent.stdout.read()  # Ends when the tether, which shares this pipe, has ended.

    assert not child.is_running()
    assert not scratch.exists()
