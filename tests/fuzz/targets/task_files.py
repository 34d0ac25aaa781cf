"""The files that `covey submit` reads, and YAML wherever else people write it."""

import json
from contextlib import suppress
from unittest.mock import patch

from covey.cli.taskfiles import TaskFile, json_files
from covey.core import yaml_text
from covey.errors import Invalid
from tests.fuzz.targets.parts import OneOf, scratch_file


def csv_tasks(data):
    """Every row has every column."""
    assert len({tuple(task) for task in _checked("tasks.csv", data) or ()}) <= 1


def json_tasks(data):
    """The window's size does not matter, and a list that is strict JSON gives just what Python reads."""
    tasks = _checked("tasks.json", data)
    with patch.object(json_files, "LOOK_AHEAD", 1):
        assert repr(_read("tasks.json", data)) == repr(tasks)
    with suppress(ValueError, RecursionError):
        if tasks and isinstance(strict := json.loads(data.decode()), list):
            assert repr(tasks) == repr(strict)


def unnamed_tasks(data):
    _checked("tasks", data)


def yaml_tasks(data):
    _checked("tasks.yaml", data)


def yaml_documents(data):
    with suppress(Invalid):
        yaml_text.read_documents("study.yaml", data)


def _checked(name, data):
    """A file that is read gives the same tasks as Windows would save it."""
    tasks = _read(name, data)
    if tasks and b"\r" not in data and not data.startswith(b"\xef"):
        assert repr(_read(name, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))) == repr(tasks)
    return tasks


def _read(name, data):
    with suppress(Invalid), TaskFile(str(scratch_file(name, data))) as tasks:
        return list(tasks)
    return None


task_files = OneOf(csv_tasks, json_tasks, unnamed_tasks, yaml_tasks, yaml_documents)
