"""What several targets are built from."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path


class OneOf:
    """Several small targets as one. An input's first byte chooses among them."""

    def __init__(self, *targets):
        self._targets = targets

    def __call__(self, data):
        if data:
            self.chosen(data)(data[1:])

    def chosen(self, data):
        return self._targets[data[0] % len(self._targets)]

    def inputs(self, **by_target):
        """The inputs that give each named target these texts or bytes."""
        names = [target.__name__ for target in self._targets]
        return [
            bytes([names.index(name)]) + (each.encode() if isinstance(each, str) else each)
            for name, given in by_target.items()
            for each in given
        ]


def scratch_file(name, content):
    path = scratch_folder() / name
    path.unlink(missing_ok=True)  # some file systems flush a file that is written over
    path.write_bytes(content)
    return path


@cache
def scratch_folder():
    folder = tempfile.mkdtemp(prefix="covey-fuzz-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)
