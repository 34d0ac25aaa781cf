"""Well-formed inputs of every shape, from which the fuzzer starts."""

import json
import random
import struct
from collections import OrderedDict
from datetime import datetime

import numpy as np
import torch

from covey.federations.numerics.uploads import encode_upload
from covey.pools.filters import prepare
from covey.values import describe, encode
from covey.values.weights import encode_weights
from covey.values.weights_header import DTYPES
from tests.fuzz import seed_files
from tests.fuzz.targets import TARGETS
from tests.fuzz.targets.messages import WEIGHTS, federations
from tests.fuzz.targets.shard import ROUTES
from tests.fuzz.targets.stored import framed
from tests.pools.test_filters import CASES
from tests.server.samples import OPERATIONS, sample
from tests.values.samples import EVERYTHING

_WEIGHTS = [
    {},
    {code: np.ones(2, dtype) for code, dtype in DTYPES.items()},
    {"net": OrderedDict(bias=torch.ones(1, 2)), 0: {"empty": np.ones((0, 3))}, "n": np.int64(2), "net.bias": np.eye(1)},
]
_FROM_ANOTHER_PROGRAM = framed(b"", b'{"w":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}', bytes(4))

_LINES = [
    "epoch=3 val/loss: -1.5e-3, mAP50(B)=.5 ndcg@10 = nan\r\n--lr=1 12:30 3/10 45%|\n",
    '{"step": 1, "val": {"loss": "0.5", "top": [1]}, "note": "a=1"}\n',
    "{'a': {'b': tensor([0.3], device='cuda:0'), 'c': np.float32(inf)}, 'd': Decimal('1'), 'e': 'x: 1'}\n",
    "\x1b[1;32mloss\x1b[0m=1\x08\x08\x1b]0;title\x07\x1b(Bloss=2\ré=3",
    "Epoch [1/2] val loss 0.5, best val loss: 1\nval_loss 3\nv_num: 0 val_loss:\n" + " " * 20 + "0.5\n",
    "\rEpoch 0:  50%|#| 1/2 [00:01<00:01, val_loss=nan.0]\n\rValidation: 1it [00:00, 9it/s]\x1b[A\n" * 2,
]

_COMMANDS = [
    "python train.py --lr={a} '{b.c} x' \\\n {a.1.b} ${a:${b}} {{a}} {d-e}",
    json.dumps(["run", 1, True, ["--b", "{b.c}", ["{a.0}"]], '{"k": {"j": {a}}}']),
]

_OPTIONS = TARGETS["options"].inputs(
    amounts=["gpus=0.5, memory=1.5e3Mi,licence/x=2", "memory=8e9,cpus=1e3", "{cpus: 2, memory: 8 GB}"],
    grid=["lr=1e-3, 0.1,1", 'name="a,b",007,true', "day=2020-01-31,2020-02-01T12:00"],
    machines=["10.0.0.1 30050 2 # first\n[::1] 80\nfe80::1%eth0\nNode-1.example\n"],
    errors=[
        "\0".join(f"KeyError: 'k{number}' in \"a.b\"" for number in range(10)),
        'exit 1; its last lines:\nTraceback (most recent call last):\n  File "a.py"\nOSError:\nfull\nbye',
        "  + Exception Group Traceback (most recent call last):\n  |   File\n  | ExceptionGroup: two",
        "A\n\nDuring handling of the above exception, another:\n\nB",
    ],
    projection=[describe({"a.b": [1, -2.5, None, "x", datetime(2020, 1, 31)], "$": float("inf")}, None)[2]],
    headers=["localhost:80\nhttp://localhost:80", "[::1]:1\nhttps://covey.example", "0.1.2"],
    sort_key=["", ".b", ".1.b", ".b.0.0"],
    address=[
        'where={"a":{"$ne":1,"$nin":[2]}}&field=definition.a&test=≠&value="3"&page=2',
        'result={"$gt":1}&field=result&test=<&value=1e3&status=done&cause=0,=a b',
        "field=params.day&typed=date&test=≥&value=2020-01-31T01:00%2B01:00",
        "field=metrics.loss&test=is null&error=x&sort=-id",
        "field=id&order=descending",
    ],
)

_MESSAGES = TARGETS["messages"].inputs(
    reply=[
        "HTTP/1.1 200 OK\r\nContent-Length: 12\r\nConnection: close\r\n\r\nhello, world",
        "HTTP/1.1 502 Bad Gateway\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\nHTTP/1.0 404 Not Found\r\n\r\nto the end",
    ],
    upload=[
        b"".join(encode_upload(model, {**WEIGHTS, "w": np.eye(2, dtype="f4")}, codec, {}, None)[0])
        for model, codec in federations()
    ],
    rows=["abc\ndefg\nhij"],
    journal=["one\ntwo\nthree"],
    backup=["covey.db", "blobs/ab/ab" + "0" * 30, "runs/0123abcd-1/trial-1.2/a/..b"],
    container_log=["a\nb\na\nlonger\rd\ne\nf\ng\nh\ni\nj\nk\nl"],
    squeue=[
        "CLUSTER: a\n1+0|PENDING|0:00|2020-01-31T00:00:00|ReqNodeNotAvail, a|b|x-1\n2|FAILED|INVALID|None||Any name"
    ],
)

_FROZEN = [
    [{"base": {"a": 1, "b": {"0": 2.5}, "note": "text"}, "head": {"w": 3}, "empty": {}}, ["base.*"], []],
    [{"a.b": 1, "a": {"b": 2, "c": [1]}, "1": {"x": None}, "n": 4}, ["a.b"], ["a.c", "1", "[n]"]],
]
_SPANS = [struct.pack("<BBf", *each) for each in [(3, 1, 0.5), (40, 2, -1), (0, 3, 0), (7, 0, 3e38), (1, 1, 1e-45)]]

_WRITE = {"places": np.array([3, 0, 3]), "rows": np.ones((3, 2), "f4")}
_DRAWS = [(2, np.arange(3), (2, 7, 0, replace, not replace, True), np.array([[1], [0]])) for replace in (False, True)]
_TO_A_SHARD = {
    "pull/1": np.array([2, 0]).tobytes(),
    "push/1": encode(_WRITE),
    "add/1": encode({"places": [1], "rows": [[1, 2.5]]}),
    "step/1": encode({**_WRITE, "lr": 0.1}),
    "degrees/2": encode({"places": np.arange(2), "outgoing": True}),
    "sample/2": encode({"places": np.arange(2), "draw": (-1, 0, 1, False, False)}),
    "sample": encode({"draws": [*_DRAWS, (2, [0], (1, 0, 0, False, False), None)]}),
    "sync": encode({"build": True}),
}

SEEDS = {
    "values": [data for data in map(encode, EVERYTHING) if len(data) < 4096] + [encode([b"x" * 16_384])],
    "weights": [b"".join(encode_weights(each)) for each in _WEIGHTS] + [_FROM_ANOTHER_PROGRAM],
    "frozen": [json.dumps(each).encode() for each in _FROZEN],
    "chunks": [b"\1" + b"".join(_SPANS), b"\n".join(bytes([first]) + _SPANS[first % 5] for first in (0, 3, 250, 2, 4))],
    "requests": [
        f"{name}\n{json.dumps(sample(operation, chance))}".encode()
        for name, operation in OPERATIONS.items()
        for chance in (None, random.Random(name))
    ],
    "shard": [bytes([ROUTES.index(route)]) + body for route, body in _TO_A_SHARD.items()],
    "metric_lines": [line.encode() for line in _LINES],
    "where": [text.encode() for where, _, _ in CASES if len(text := prepare(where)) < 500]
    + [b'{"a": {"$gt": {"$date": "2020-01-31T00:00+01:00"}}, "b": {"$in": [NaN, [{"c": 1e999}]]}}'],
    "commands": [command.encode() for command in _COMMANDS],
    "options": _OPTIONS,
    "messages": _MESSAGES,
    "metric_files": TARGETS["metric_files"].inputs(**seed_files.METRICS),
    "task_files": TARGETS["task_files"].inputs(**seed_files.TASKS),
    "specs": [json.dumps(spec).encode() for spec in seed_files.SPECS],
}
