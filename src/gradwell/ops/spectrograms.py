"""The short-time Fourier transform, its inverse, and the windows for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Unpack

from gradwell.core.dtypes import float32, promote_types
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import method
from gradwell.ops.creation import Options, finished, new_layout
from gradwell.ops.fourier import transform
from gradwell.ops.padding import pad
from gradwell.ops.ranges import arange
from gradwell.ops.reinterpreting import view_as_real

__all__ = [
    "bartlett_window",
    "blackman_window",
    "hamming_window",
    "hann_window",
    "istft",
    "kaiser_window",
    "stft",
]


def _window(length: int, periodic: bool, options: Options, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """`shape` takes positions from 0 to 1. A periodic window is a symmetric one without its last point."""
    layout = new_layout((length,), options)
    if not layout.dtype.is_floating_point:
        raise RuntimeError(f"A window needs a floating-point dtype, not {layout.dtype.name}.")
    steps = arange(length, dtype=promote_types(layout.dtype, float32), device=layout.device)
    values = steps + 1 if length <= 1 else shape(steps / (length if periodic else length - 1))
    return finished(values.to(layout.dtype), options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta * cos(2 * pi * t)`, for `t` from 0 to 1. If `periodic`, `t` stops one step short."""
    return _window(window_length, periodic, options, lambda t: alpha - beta * (math.tau * t).cos())


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a raised cosine.

    >>> gw.hann_window(4)
    tensor([0.0000, 0.5000, 1.0000, 0.5000])
    """
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A sum of three cosines, whose side lobes are lower than those of `hann_window`."""

    def shape(t: Tensor) -> Tensor:
        return 0.42 - 0.5 * (math.tau * t).cos() + 0.08 * (2 * math.tau * t).cos()

    return _window(window_length, periodic, options, shape)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle from 0 up to 1 and back."""
    return _window(window_length, periodic, options, lambda t: 1 - (2 * t - 1).abs())


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """A window of Bessel functions. A larger `beta` gives lower side lobes and a wider main one."""

    def shape(t: Tensor) -> Tensor:
        return (2 * beta * (t * (1 - t)).sqrt()).i0() / t.new_full((), beta).i0()

    return _window(window_length, periodic, options, shape)


def _framing(
    name: str, like: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window centred in `n_fft` points."""
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, not {hop}, {width} and {n_fft}."
        )
    if window is None:
        warn(f"{name}: with no `window` it is a rectangle, which leaks between frequencies.")
        window = like.new_ones(width, dtype=like.dtype.to_real())
    if window.shape != (width,):
        raise RuntimeError(f"{name}: expected a window of shape ({width},), but got {tuple(window.shape)}.")
    left = (n_fft - width) // 2
    return hop, width, pad(window, (left, n_fft - width - left))


@method
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of a signal, or of a batch of signals, as `(..., frequency, frame)`."""
    if input.ndim not in (1, 2) or not input.dtype.is_differentiable:
        raise RuntimeError(
            f"stft: expected 1 or 2 dimensions of floats, but got {input.dtype.name} {tuple(input.shape)}."
        )
    hop, width, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter for real inputs. Pass True.")
    if (onesided and is_complex) or (center and align_to_window is not None):
        raise RuntimeError("stft: `onesided` needs real inputs, and `align_to_window` needs center=False.")
    if center:
        input = pad(input.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode).squeeze(-2)
    if n_fft > input.shape[-1]:
        raise RuntimeError(f"stft: n_fft is {n_fft}, and the signal has only {input.shape[-1]} points.")
    if align_to_window:
        input = pad(input, ((n_fft - width) // 2, (n_fft - width + 1) // 2))
    frames, norm = input.unfold(-1, n_fft, hop) * window, "ortho" if normalized else None
    is_whole = is_complex or onesided is False
    spectra = transform("stft", frames, None, -1, norm, "complex" if is_whole else "from_real", False).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    *batch, count, n_fft = frames.shape
    total = n_fft + hop * (count - 1)
    places = arange(total, device=frames.device).unfold(0, n_fft, hop).flatten()
    return frames.new_zeros((*batch, total)).index_add(-1, places, frames.flatten(-2))


@method
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` with these settings is nearest to `input`. Its windows must leave no gap."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            f"istft: expected complex (..., frequency, frame), not {input.dtype.name} {tuple(input.shape)}."
        )
    hop, width, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: n_fft={n_fft} needs {wanted} frequencies, but got {input.shape[-2]}.")
    if hop > width:
        raise RuntimeError(f"istft: a hop of {hop} leaves gaps between windows of {width}.")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError("istft: a complex signal needs return_complex=True, and a two-sided spectrum.")
    norm = "ortho" if normalized else None
    frames = transform("istft", input.mT, n_fft, -1, norm, "complex" if return_complex else "to_real", True)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    weights = _overlap_added(window.square().expand(frames.shape[-2:]), hop)[kept]
    if not input.is_meta and (weights.abs() < 1e-11).any():
        raise RuntimeError("istft: the overlapping windows add up to zero somewhere, so there is no inverse.")
    signal = _overlap_added(frames * window, hop)[..., kept] / weights
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))
