"""Short texts: commands, the command line's options, and what a page or a request carries."""

import json
import os
from contextlib import suppress

from covey.cli import options as given
from covey.cli.taskfiles import Hints
from covey.cli.taskfiles.grids import Axes
from covey.clusters.workers import ip_config
from covey.errors import Denied, Invalid
from covey.pools import needs
from covey.pools.workers.templates import Template
from covey.transport import wire
from covey.transport.hosts import HostCheck
from covey.values.unprojecting import unproject
from covey.wording import causes, failures
from tests.fuzz.targets.parts import OneOf, scratch_file
from tests.fuzz.targets.queries import address, sort_key


def commands(data):
    """Whatever a value holds, it stays inside its own argument. A command in list form is given as JSON."""
    command = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        command = json.loads(command)
    try:
        template = Template(command)
    except Invalid:
        return
    with suppress(Invalid):
        template.check(["a", "b.c", "d-e"])
    with suppress(Invalid):
        template.fill({"a": [1, {"b": None}], "b.c": False})
    awkward = "' \" {a} $b\n"
    marked = template.fill(dict.fromkeys(template.fields, "\U0010fffd"))
    if "\U0010fffd" not in json.dumps(command, ensure_ascii=False):
        filled = template.fill(dict.fromkeys(template.fields, awkward))
        assert filled == [argument.replace("\U0010fffd", awkward) for argument in marked]


def amounts(data):
    """Amounts that are accepted are the same to a server, and can be given again as they are shown."""
    try:
        found = needs.checked_amounts(given.parse_amounts([os.fsdecode(data)], "--needs"), "needs")
    except Invalid:
        return
    assert needs.canonical(needs.as_text(found), "needs") == needs.as_text(found)
    assert not needs.lacking(found, found)
    if found:
        shown = given.parse_amounts([needs.in_words(found)], "--needs")
        assert needs.checked_amounts(shown, "needs").keys() == found.keys()


def grid(data):
    try:
        axes = Axes([os.fsdecode(data)], Hints())
    except Invalid:
        return
    assert next(axes.cross({})).keys() == axes.values.keys()


def machines(data):
    """The machines of an `ip_config` are the same when they are written out one shard a line."""
    try:
        found = ip_config.addresses(scratch_file("ip_config.txt", data))
    except Invalid:
        return
    written = "".join(f"{host} {port}\n" for host, port in found)
    assert ip_config.addresses(scratch_file("ip_config.txt", written.encode())) == found


def errors(data):
    """Each error's gist is one line, and is found again through the address of its group."""
    gists = [failures.gist(text) for text in data.decode(errors="replace").split("\0")]
    assert not any("\n" in gist for gist in gists)
    shown = [causes.Cause.from_key(group.cause.key) for group in causes.grouped(dict.fromkeys(gists, 1))]
    assert all(any(cause.covers(gist) for cause in shown) for gist in gists)


def projection(data):
    """A worker wrote it, so whatever it holds, the page must still be shown."""
    repr(unproject(data.decode(errors="replace"), None))


def headers(data):
    host, _, origin = data.partition(b"\n")
    wire.is_too_new(data)
    with suppress(Denied):
        HostCheck("127.0.0.1", ["covey.example"]).check({b"host": host, b"origin": origin})


options = OneOf(amounts, grid, machines, errors, projection, headers, sort_key, address)
