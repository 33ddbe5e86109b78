"""Users' text as the name of a folder or of a graph's node, where some characters have a meaning."""

import os

_NOT_IN_FILE_NAMES = "\\" + (':*?"<>|' if os.name == "nt" else "")


def escaped(text: str, special: str) -> str:
    """With `%` and a hexadecimal code for each special or unprintable character."""
    return "".join(
        f"%{ord(each):02x}" if each in special or not each.isprintable() else each for each in text
    )


def run_folder(name: str) -> str:
    """A slash makes a folder in a folder, as in PyTorch, unless the path would then lead somewhere else."""
    is_plain = all(part.strip(". ") for part in name.split("/"))
    return escaped(name, _NOT_IN_FILE_NAMES + ("" if is_plain else "/"))


def single_folder(name: str) -> str:
    """One folder, which no other name shares."""
    return escaped(name, _NOT_IN_FILE_NAMES + "%/" + ("" if name.strip(". ") else ". ")) or "%"
