"""What `op_db`'s float32 samples leave out of `fft`, and the short-time transform and its windows."""

import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches, to_gradwell


@pytest.mark.parametrize("name", ["fft2", "ifftn", "irfft2", "hfft2"])
@pytest.mark.parametrize("sizes", [(3, 7), (5, 4)])
def test_complex_inputs_have_two_orders_of_gradients(name, sizes):
    def orders(m, z):
        y = getattr(m.fft, name)(z, sizes, norm="ortho")
        (first,) = m.autograd.grad(y.abs().square().square().sum(), z, create_graph=True)
        return y, first, m.autograd.grad(first.abs().square().sum(), z)

    torch.manual_seed(0)
    z = torch.randn(4, 5, dtype=torch.complex128, requires_grad=True)
    assert_matches(orders(gw, to_gradwell(z)), orders(torch, z))


def test_a_filter_and_its_gradient_can_be_captured():
    def step(m, x):
        y = m.fft.irfft(m.fft.rfft(x) * m.fft.rfftfreq(8))
        return y.detach(), m.autograd.grad(y.square().sum(), x)

    x = torch.linspace(-1, 2, 16).view(2, 8).square().requires_grad_()
    assert_matches(gw.function(lambda x: step(gw, x))(to_gradwell(x)), step(torch, x))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(name, n):
    assert_matches(getattr(gw.fft, name)(n, 0.5), getattr(torch.fft, name)(n, 0.5))


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows(name):
    for arguments in ((0,), (1,), (8,), (7, False)):
        assert_matches(*(getattr(m, f"{name}_window")(*arguments) for m in (gw, torch)))


def test_the_short_time_transform_matches_pytorch_and_inverts():
    def both_ways(m, x):
        settings = {"n_fft": 16, "hop_length": 4, "win_length": 12, "window": m.hann_window(12)}
        spectra = m.stft(x, return_complex=True, **settings)
        return spectra, m.istft(spectra * 2, length=50, **settings)

    torch.manual_seed(0)
    x = torch.randn(2, 50)
    spectra, restored = both_ways(gw, to_gradwell(x))
    assert_matches((spectra, restored), (both_ways(torch, x)[0], 2 * x))
