"""The first release's source, from this repository's history."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "8f524ed"


def unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
