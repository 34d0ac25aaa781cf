"""What must hold for any input to each of Covey's own parsers. A parser refuses bad input with its own error alone."""

from tests.fuzz.targets import arguments, messages, output, queries, requests, shard, specs, stored, task_files

TARGETS = {
    "values": stored.values,
    "weights": stored.weights,
    "frozen": stored.frozen,
    "chunks": stored.chunks,
    "metric_lines": output.metric_lines,
    "metric_files": output.metric_files,
    "where": queries.where,
    "commands": arguments.commands,
    "options": arguments.options,
    "specs": specs.specs,
    "task_files": task_files.task_files,
    "messages": messages.messages,
    "requests": requests.requests,
    "shard": shard.shard,
}
