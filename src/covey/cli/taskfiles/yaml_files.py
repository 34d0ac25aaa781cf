"""YAML 1.2: a list of tasks, or a document for each."""

from typing import Any

from ruamel.yaml.docinfo import DocInfo
from ruamel.yaml.events import SequenceEndEvent, SequenceStartEvent, StreamEndEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode

from covey.cli.taskfiles.source import LONGEST_TASK, Located, Source, check_not_wrapped
from covey.core import yaml_text

MOST_PARTS = 1_000_000  # of one task, with its aliases written out


class _Stream:
    def __init__(self, source: Source) -> None:
        self._name = source.name
        self._lines = enumerate(source.lines(), 1)

    def read(self, size: int) -> str:
        number, line = next(self._lines, (0, ""))
        yaml_text.check_spaces(self._name, number, line)
        return line


def read(source: Source) -> Located:
    with yaml_text.explaining_errors(source.name):
        yield from _documents(source)


def _documents(source: Source) -> Located:
    """Builds one task at a time from the parser's events, where `load` would hold the whole file."""
    yaml = yaml_text.reader()
    yaml.doc_infos.append(DocInfo())  # where the parser notes a directive, such as `%YAML 1.2`
    constructor, parser = yaml.get_constructor_parser(_Stream(source))

    def next_value() -> tuple[int, Any]:
        node = yaml.composer.compose_node(None, None)
        line = node.start_mark.line + 1
        if _parts(node, {}) > MOST_PARTS or node.end_mark.index - node.start_mark.index > LONGEST_TASK:
            raise source.fault(line, "the task is too large, once its aliases are written out")
        try:
            return line, constructor.construct_document(node)
        except yaml_text.MISFITS as error:
            raise source.fault(line, f"not valid YAML: {error}") from None

    parser.get_event()  # the stream's start
    is_first = True
    while not parser.check_event(StreamEndEvent):
        parser.get_event()  # the document's start
        if parser.check_event(SequenceStartEvent):
            parser.get_event()
            while not parser.check_event(SequenceEndEvent):
                line, value = next_value()
                if value is not None:  # a dash with nothing after it is an empty row
                    yield line, value
            parser.get_event()
            parser.get_event()  # the document's end
        else:
            line, value = next_value()
            parser.get_event()
            if is_first and parser.check_event(StreamEndEvent):
                check_not_wrapped(source, line, value)
            if isinstance(value, dict):
                yield line, value
            elif value is not None:
                raise source.fault(line, f"expected a list of tasks or a mapping, not {value!r:.60}")
        is_first = False


def _parts(node: Any, known: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return 1 + len(node.value) // 16
    if id(node) not in known:
        children = [each for pair in node.value for each in pair] if isinstance(node, MappingNode) else node.value
        known[id(node)] = 1 + sum(_parts(child, known) for child in children)
    return known[id(node)]
