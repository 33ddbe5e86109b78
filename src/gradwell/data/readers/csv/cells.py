"""What each cell of a block could be: missing, a truth value, or a number with either decimal mark."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwell.core.extras import needing_extra

with needing_extra("data", "Reading CSV files"):
    import pyarrow as pa
    import pyarrow.compute as pc

MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None")  # in any letter case
MARKS = (".", ",")

_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SEPARATORS = {".": f"[,{_GAPS}]", ",": f"[.{_GAPS}]"}  # of thousands, by the decimal mark


def _matches(texts: Any, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


class Cells:
    """Each different cell is looked at once. `codes` has a row of indices into those for each row."""

    def __init__(self, cells: list[str], width: int, missing: Sequence[str]) -> None:
        encoded = pa.array(cells, pa.large_string()).dictionary_encode()
        self.codes = encoded.indices.to_numpy().reshape(-1, width)
        self.texts = pc.utf8_trim_whitespace(encoded.dictionary)
        self._lowered = pc.replace_substring(pc.utf8_lower(self.texts), "\N{MINUS SIGN}", "-")
        self.is_missing = self.is_among(["", *missing])

    def is_among(self, words: Sequence[str]) -> np.ndarray:
        words = pa.array([word.strip().lower() for word in words], pa.large_string())
        return pc.is_in(self._lowered, words).to_numpy(zero_copy_only=False)

    def matches(self, pattern: str) -> np.ndarray:
        return _matches(self._lowered, pattern) & ~self.is_missing

    def is_whole(self, mark: str) -> np.ndarray:
        return self.matches(rf"[-+]?(\d+|[1-9]\d{{0,2}}({_SEPARATORS[mark]}\d{{3}})+)")

    def is_number(self, mark: str) -> np.ndarray:
        whole = rf"(\d+|[1-9]\d{{0,2}}({_SEPARATORS[mark]}\d{{3}})+)"
        return self.matches(rf"[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity|nan)")

    def plain(self, mark: str, chosen: np.ndarray) -> Any:
        """The chosen cells, which are numbers, as a program writes them."""
        texts = pc.replace_substring_regex(self._lowered.filter(chosen), rf"^\+|{_SEPARATORS[mark]}", "")
        return pc.replace_substring(texts, mark, ".")

    def numbers(self, mark: str, chosen: np.ndarray, dtype: type[np.generic]) -> np.ndarray:
        """The value of each chosen cell, and 0 for the others."""
        values = np.zeros(len(chosen), dtype)
        values[chosen] = self.plain(mark, chosen).cast(pa.from_numpy_dtype(dtype)).to_numpy()
        return values

    def fits_int64(self, mark: str, is_whole: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Near the limit, a float's `sizes` are too coarse to tell."""
        fits, is_near = is_whole & (sizes < 2.0**63), is_whole & (sizes == 2.0**63)
        fits[is_near] = [-(2**63) <= int(text) < 2**63 for text in self.plain(mark, is_near).to_pylist()]
        return fits
