"""What launchers and pools both say about amounts of resources."""

import math
import re

HARDWARE = ("cpus", "memory", "gpus")
SLACK = 1 + 1e-9  # so that ten tenths make no more than one

_SIZE = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


def size_in_bytes(size: object) -> int | None:
    """As in Kubernetes, G is a power of 1000 and Gi a power of 1024."""
    if not (found := _SIZE.fullmatch(str(size))):
        return None
    number, prefix, binary = found.groups("")
    unit: int = (1024 if binary else 1000) ** " kmgt".index(prefix.lower() or " ")
    return math.ceil(count) if math.isfinite(count := float(number) * unit) else None
