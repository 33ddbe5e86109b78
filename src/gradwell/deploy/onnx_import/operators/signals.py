"""Fourier transforms. ONNX keeps the parts of a complex number along a last axis."""

from gradwell import fft, ops
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Int
from gradwell.ops.reinterpreting import as_complex


@operator("DFT")
def dft(x: Tensor, length: Int | None = None, axis: Int = -2, *, inverse: Flag, onesided: Flag) -> Tensor:
    dim, is_real = wrap_dim(axis, x.ndim), x.shape[-1] == 1
    # In float32, the bins that a real signal's symmetry makes 0 would be further from it than ONNX allows.
    signal = x.double().squeeze(-1) if is_real else as_complex(x.float() if x.dtype.is_half else x)
    transform = [[fft.fft, fft.ifft], [fft.rfft, fft.irfft]][onesided][inverse]
    result = transform(signal, length, dim)
    return (ops.view_as_real(result) if result.is_complex() else result.unsqueeze(-1)).to(x.dtype)


@operator("STFT", settings=[2])
def stft(
    signal: Tensor, step: Int, window: Tensor | None = None, length: Int | None = None, *, onesided: Flag
) -> Tensor:
    length = length or (signal.shape[1] if window is None else window.shape[0])
    frames = signal.unfold(1, length, step)
    return dft((frames if window is None else frames * window).mT, inverse=0, onesided=onesided)
