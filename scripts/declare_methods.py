"""Writes `core/methods.pyi`, which shows editors and mypy the methods that `ops` attaches to `Tensor`.

Run it after adding or changing a method. With `--check` it only reports whether the file is current.
"""

import inspect
import sys
import types
import typing
from pathlib import Path

import gradwell
from gradwell.ops.attach import METHODS

STUB = Path(gradwell.__file__).parent / "core" / "methods.pyi"


def spell(annotation: object, modules: set[str]) -> str:
    """An annotation with every name in full, since methods such as `float` hide the short ones."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is types.NoneType or annotation is Ellipsis:
        return "..." if annotation is Ellipsis else "None"
    if isinstance(annotation, list):
        return f"[{', '.join(spell(each, modules) for each in annotation)}]"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(spell(each, modules) for each in arguments)
    if origin is typing.Literal:
        return repr(annotation)
    if origin is not None:
        return spell(origin, modules) + (spell(list(arguments), modules) if arguments else "")
    modules.add(annotation.__module__)
    return f"{annotation.__module__}.{getattr(annotation, '__qualname__', None) or annotation._name}"


def declare(name: str, member: object, modules: set[str]) -> list[str]:
    function = member.fget if isinstance(member, property) else member
    hints = typing.get_type_hints(function)
    parts, previous = ["self"], inspect.Parameter.POSITIONAL_OR_KEYWORD
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        if parameter.kind is parameter.KEYWORD_ONLY and previous < parameter.VAR_POSITIONAL:
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else " = ..."
        parts.append(
            f"{stars}{parameter.name}: {spell(hints.get(parameter.name, typing.Any), modules)}{default}"
        )
        previous = parameter.kind
    line = f"def {name}({', '.join(parts)}) -> {spell(hints.get('return', typing.Any), modules)}: ..."
    line += "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
    return ["@builtins.property", line] if isinstance(member, property) else [line]


def stub_text() -> str:
    modules = {"builtins", "typing"}
    lines = [line for name in sorted(METHODS) for line in declare(name, METHODS[name], modules)]
    text = "\n".join(
        [
            "# Written by scripts/declare_methods.py. Don't edit it.",
            *(f"import {module}" for module in sorted(modules)),
            "from gradwell.core.tensor import Tensor",
            "",
            "class TensorMethods:",
            *("    " + line for line in lines),
        ]
    )
    return text.replace("gradwell.core.tensor.Tensor", "Tensor") + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        STUB.write_text(stub_text())
    elif STUB.read_text() != stub_text():
        sys.exit(f"{STUB} is out of date. Run: python scripts/declare_methods.py")
