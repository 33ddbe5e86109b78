"""An export's C header. A name from a model is code in it only if it is a plain word that C leaves free."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from gradwell.compiler.backend.entry import ALIGNMENT, Outcome
from gradwell.core.dtypes import DType
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.native.valid_sizes import ValidSizes
from gradwell.graph.symbols import Number, spell

# The keywords of C and C++, and the lower-case macros of common compilers and system headers.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if
    inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unsigned using virtual void volatile while xor xor_eq
    cdecl complex errno far hyper i386 imaginary interface linux math_errhandling near nil noreturn pascal
    small stderr stdin stdout sun unix workspace
"""
_MEANINGS = {
    Outcome.OK: "success",
    Outcome.CHECK_FAILED: "an index is out of range, or another of the model's checks has failed",
    Outcome.OUT_OF_MEMORY: "a kernel found no room in the workspace",
    Outcome.BAD_SIZE: "the sizes are refused",
    Outcome.BAD_POINTER: "a pointer is null or misaligned",
}
_NOTES = {"bool": ", each 0 or 1", "float16": ", as bits", "bfloat16": ", as bits"}


def identifier_for(name: str) -> str:
    """What the functions' names begin with. Names in other scripts stay apart, so their symbols do."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):04X}" for each in name)
    word = re.sub("[^A-Za-z0-9]+", "_", spelled).strip("_")
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def header_text(frozen: Frozen, valid: ValidSizes, name: str, machine_name: str) -> str:
    """`name` is from `identifier_for`."""
    specs, count = (*frozen.inputs, *frozen.outputs), len(frozen.inputs)
    given = [*(str(spec.name) for spec in specs), *frozen.sizes]
    plain = [f"input{at}" for at in range(count)] + [str(spec.name) for spec in frozen.outputs]
    words = _parameter_names(given, [*plain, *(f"size{at}" for at in range(len(frozen.sizes)))])
    size_words = dict(zip((size.serial for size in frozen.sizes.values()), words[len(specs) :]))

    def name_of(size: Number) -> str:
        return size_words[size.serial]

    lines = [
        f"A model for {machine_name}, exported by Gradwell. It needs no runtime, and allocates nothing.",
        "",
    ]
    tensors: list[Any] = [*frozen.body.inputs, *frozen.body.outputs]
    for at, (word, buffer) in enumerate(zip(words, tensors)):
        dtype, shape = buffer.layout.dtype, ", ".join(spell(size, name_of) for size in buffer.layout.shape)
        note = ", as pairs of parts" if dtype.is_complex else _NOTES.get(dtype.name, "")
        lines.append(f"{'Input' if at < count else 'Output'} {word}: [{shape}] of {dtype.name}{note}.")
    lines += [f"{word} is the model's {_quoted(text)}." for word, text in zip(words, given) if word != text]
    lines += ["", "Buffers are row-major, and need only their type's alignment. Only inputs may overlap."]
    if frozen.sizes:
        lines.append("Each size is at least 1. Expressions in the sizes are Python's.")
        lines += [f"Sizes are refused if {case}." for case in valid.described(name_of)]

    sizes = [f"int64_t {word}" for word in size_words.values()]
    buffers = [
        f"{'const ' * (at < count)}{_c_type(spec.dtype)} *{word}"
        for at, (word, spec) in enumerate(zip(words, specs))
    ]
    running = [
        f"The workspace has {name}_workspace_bytes bytes for these sizes, and is aligned to {ALIGNMENT}.",
        "A call keeps no state, so threads may call at once, each with its own workspace. It returns:",
        *(f"  {outcome.value}: {meaning}" for outcome, meaning in _MEANINGS.items()),
        "After a failure the outputs hold anything.",
    ]
    measuring = [f"A positive multiple of {ALIGNMENT}, or a negative number for sizes that are refused."]
    parts = [
        f"{_comment(lines)}\n#ifndef GRADWELL_{name}_H\n#define GRADWELL_{name}_H",
        "#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        f"{_comment(measuring)}\nint64_t {name}_workspace_bytes({', '.join(sizes) or 'void'});",
        f"{_comment(running)}\nint32_t {name}_run({', '.join([*buffers, *sizes, 'void *workspace'])});",
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)


def _parameter_names(given: Sequence[str], plain: Sequence[str]) -> list[str]:
    """Each given name, or else the plain one in its position."""
    taken, words = {*_RESERVED.split(), *plain}, []
    for text, fallback in zip(given, plain):
        is_free = re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", text) and not text.endswith("_t")
        words.append(text if is_free and text not in taken else fallback)
        taken.add(text)
    return words


def _c_type(dtype: DType) -> str:
    if dtype.is_half:
        return "uint16_t"
    if dtype.element.is_float:
        return "float" if dtype.element.bits == 32 else "double"
    return "uint8_t" if dtype.element.is_bool else f"{dtype.name}_t"


def _quoted(text: str) -> str:
    """It can't end a comment, splice lines or hold a trigraph."""
    return '"' + re.sub(r"[^A-Za-z0-9_ .:,()\[\]+-]", lambda found: f"<U+{ord(found[0]):04X}>", text) + '"'


def _comment(lines: Sequence[str]) -> str:
    wrapped = [part for line in lines for part in textwrap.wrap(line, 106, subsequent_indent="    ") or [""]]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in wrapped), " */"])
