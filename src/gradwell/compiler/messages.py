"""The text that a kernel prints or raises: a template, and 64 bits for each of its fields.

A field is written as for `str.format`, and its name is the value's type: `{float32:.3f}`. No name means
int64. A float of either width comes as the bits of a float64.
"""

import re
import string
import struct
from collections.abc import Iterable

import numpy as np


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def format_number(number: float, type_name: str, spec: str = "") -> str:
    """Unless the spec asks for digits, a float32 gets the fewest that tell it from other float32s."""
    if type_name == "float32" and not re.search(r"\.\d|[efgn%]$", spec, re.IGNORECASE):
        number = float(str(np.float32(number)))
    return format(number, spec)


def render(template: str, values: Iterable[int]) -> str:
    parts, remaining = [], iter(values)
    for literal, name, spec, conversion in string.Formatter().parse(template):
        parts.append(literal)
        if name is not None and spec is not None:
            code = {"float32": "d", "float64": "d", "uint64": "Q"}.get(name, "q")
            (number,) = struct.unpack(code, struct.pack("q", next(remaining)))
            shown = format_number(
                bool(number) if name == "bool" else number, name, "" if conversion else spec
            )
            parts.append(format(shown, spec) if conversion else shown)
    return "".join(parts)
