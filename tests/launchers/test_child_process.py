import subprocess
import sys

DOOMED_PARENT = """
import os
from multiprocessing.connection import Connection
from covey.launchers.child_process import ChildProcess
Connection.send = lambda *_: os._exit(0)
ChildProcess(int, {})
"""


def test_a_child_whose_parent_goes_before_it_has_said_what_to_do_ends_quietly():
    # The pipe stays open until the child has ended too.
    assert subprocess.run([sys.executable, "-c", DOOMED_PARENT], capture_output=True, check=True).stderr == b""
