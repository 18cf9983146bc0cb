"""Runs a command only for as long as its parent lives: `python tether.py SCRATCH COMMAND...`.

The parent holds the other end of our standard input, which the system closes however the parent ends.
An orderly parent ends the command itself; after any other end we kill it and delete SCRATCH.
This file is run as a script, so it imports only the standard library.
"""

import os
import shutil
import subprocess
import sys
import threading


def main(scratch: str, command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    orphaned = threading.Event()

    def watch_parent() -> None:
        os.read(0, 1)
        orphaned.set()
        child.kill()

    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        os.write(1, b"%d\n" % child.pid)
    except BrokenPipeError:
        orphaned.wait()
    code = child.wait()
    if orphaned.is_set():
        shutil.rmtree(scratch, ignore_errors=True)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
