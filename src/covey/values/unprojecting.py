"""What can be read back from a projection, for showing the small fields of a value that is too large to load."""

import json
import math
import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from covey.values import terms
from covey.values.projection import Projection

_CONSTANTS = {terms.NULL: None, terms.FALSE: False, terms.TRUE: True, terms.NAN: math.nan}
_CONSTANTS |= {terms.number(each): each for each in (-math.inf, 0, math.inf)}
_ESCAPED = re.compile("%([0-9a-f]{4})")


def unproject(document: str, unknown: object) -> Any:
    """Numbers, text, flags and dates come back, in lists and dicts. Any other part is `unknown`."""

    def read(node: Projection) -> Any:
        if isinstance(node, dict):
            return {_ESCAPED.sub(lambda code: chr(int(code[1], 16)), name): read(each) for name, each in node.items()}
        if isinstance(node, list):
            return list(map(read, node))
        with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return _scalar(node)
        return unknown

    with suppress(ValueError, RecursionError):  # a worker wrote it
        return read(json.loads(document))
    return unknown


def _scalar(term: str) -> Any:
    if term.startswith("s"):
        return term[1:]
    if term.startswith("d"):
        return datetime(1970, 1, 1) + timedelta(microseconds=_scalar(term[1:]) // 1000)
    if not term.startswith(("n1", "n3")):
        return _CONSTANTS[term]
    sign, magnitude = ("", term[2:]) if term[1] == "3" else ("-", term[2:-1].translate(terms._COMPLEMENT))
    exact = Decimal(f"{sign}0.{magnitude[4:]}e{int(magnitude[:4]) - terms._EXPONENT_BIAS + 1}")
    return int(exact) if exact == exact.to_integral_value() and exact.adjusted() < 20 else float(exact)
