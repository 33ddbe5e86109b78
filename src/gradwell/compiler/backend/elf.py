"""The two things that Gradwell needs to know about a 64-bit little-endian ELF object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_SYMBOL_TABLE = 2
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4


class _Section(NamedTuple):
    header_offset: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int


def is_elf(code: bytes) -> bool:
    return code.startswith(b"\x7fELF\x02\x01")


def _sections(code: bytes) -> Iterator[_Section]:
    (table,) = struct.unpack_from("<Q", code, 0x28)
    (count,) = struct.unpack_from("<H", code, 0x3C)
    for header in range(table, table + count * _SECTION_HEADER.size, _SECTION_HEADER.size):
        _, kind, flags, _, offset, size, link, *_ = _SECTION_HEADER.unpack_from(code, header)
        yield _Section(header, kind, flags, offset, size, link)


def undefined_symbols(code: bytes) -> set[str]:
    sections, names = list(_sections(code)), set()
    for table in (section for section in sections if section.kind == _SYMBOL_TABLE):
        for name, _, _, home, _, _ in _SYMBOL.iter_unpack(code[table.offset : table.offset + table.size]):
            if name and not home:
                start = sections[table.link].offset + name
                names.add(code[start : code.index(0, start)].decode())
    return names


def with_constants_executable(code: bytes) -> bytes:
    """The object with its read-only data marked as code, so that both load into the same mapping.

    Otherwise each object takes two mappings, and LLVM ends the process at the system's limit of 65,530.
    """
    patched = bytearray(code)
    for section in _sections(code):
        if section.flags & (_LOADED | _WRITABLE) == _LOADED:
            struct.pack_into("<Q", patched, section.header_offset + 8, section.flags | _EXECUTABLE)
    return bytes(patched)
