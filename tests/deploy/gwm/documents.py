"""Opening and closing .gwm files by hand, from the format's description alone."""

import hashlib
import io
import json
from pathlib import Path

from gradwell.deploy import gwm
from gradwell.deploy.freezing import freeze

VERSION_1 = Path(__file__).with_name("version_1.gwm")
KEY = "gradwell.graph"


def saved(model, specs, example_sizes=None):
    """The bytes of its file."""
    gwm.write(freeze(model, specs, example_sizes), stream := io.BytesIO())
    return stream.getvalue()


def loaded(contents):
    return gwm.read(io.BytesIO(contents))


def round_trip(*arguments):
    return loaded(saved(*arguments))


def with_checksum(contents):
    start = contents.find(b"sha256:", 8) + len(b"sha256:")
    before, after = contents[:start], contents[start + 64 :]
    return before + hashlib.sha256(before + after).hexdigest().encode() + after


def edited(contents, change):
    """The file after `change(document)`, with a right checksum."""
    end = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:end])
    change(document := json.loads(header["__metadata__"][KEY]))
    header["__metadata__"][KEY] = json.dumps(document, separators=(",", ":"))
    text = json.dumps(header, separators=(",", ":")).encode()
    return with_checksum(len(text).to_bytes(8, "little") + text + contents[end:])


def parts(nest):
    """Each list or object at any depth, with each of its keys."""
    keys = list(nest) if isinstance(nest, dict) else range(len(nest)) if isinstance(nest, list) else ()
    for key in keys:
        yield nest, key
        yield from parts(nest[key])


def first(document, name):
    """The first node or kernel statement of a name."""
    return next(holder for holder, key in parts(document) if key == "do" and holder[key] == name)
