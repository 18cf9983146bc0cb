import subprocess
import sys

import psutil

from transom.demo.tether import Tethered

PARENT = """
import pathlib, sys
from transom.demo.tether import Tethered
scratch = pathlib.Path(sys.argv[1])
child = Tethered(["sleep", "600"], scratch / "log", scratch)
print(child.pid, flush=True)
child.wait()
"""


def test_a_killed_parent_takes_its_command_and_scratch_folder_with_it(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        tether = child.parent()
        child.suspend()
        parent.kill()
    child.wait(60)
    psutil.wait_procs([tether], 5)  # Where nothing reaps orphans, it never seems to end.

    assert not tmp_path.exists()


def test_a_command_that_we_kill_keeps_its_folder_for_a_restart(tmp_path):
    child = Tethered(["sleep", "600"], tmp_path / "log", tmp_path)
    child.kill()

    assert not psutil.pid_exists(child.pid)
    assert (tmp_path / "log").exists()
