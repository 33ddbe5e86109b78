"""An existing C function as an operation: python examples/c_function.py

The C maths library has Bessel functions. `autograd.Function` gives one a derivative, and gradient descent
then fits the centre and the wave number of a noisy ripple.
"""

import ctypes
import ctypes.util
import sys

import numpy as np
from pictures import save_panels

import gradwell as gw

if sys.platform == "win32":
    jn = ctypes.cdll.ucrtbase._jn
else:
    jn = ctypes.CDLL(ctypes.util.find_library("m")).jn
jn.argtypes, jn.restype = (ctypes.c_int, ctypes.c_double), ctypes.c_double  # double jn(int n, double x)


class Bessel(gw.autograd.Function):
    """The Bessel function of the first kind. Its derivative is made of itself, so every order works."""

    @staticmethod
    def forward(ctx, order, x):
        ctx.order = order
        ctx.save_for_backward(x)
        return gw.tensor(np.vectorize(jn, [np.float64])(order, x.detach().numpy()), dtype=x.dtype)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return None, grad * (Bessel.apply(ctx.order - 1, x) - Bessel.apply(ctx.order + 1, x)) / 2


def main(path="c_function.png", size=64, iterations=200):
    plane = gw.stack(gw.meshgrid(*[gw.linspace(-1, 1, size)] * 2, indexing="ij"), 2)

    def ripple(centre, wave_number):
        return Bessel.apply(0, wave_number * (plane - centre).norm(dim=2))

    gw.manual_seed(0)
    measured = ripple(gw.tensor([0.15, -0.1]), 12.0) + 0.1 * gw.randn(size, size)
    centre, wave_number = gw.zeros(2, requires_grad=True), gw.tensor(10.0, requires_grad=True)
    first = ripple(centre, wave_number).detach()
    optimizer = gw.optim.Adam([{"params": [centre], "lr": 0.01}, {"params": [wave_number], "lr": 0.1}])
    for _ in range(iterations):
        optimizer.zero_grad()
        (ripple(centre, wave_number) - measured).square().mean().backward()
        optimizer.step()
    found = [*centre.tolist(), wave_number.item()]
    print("centre ({:.3f}, {:.3f}) and wave number {:.2f}; the truth is (0.15, -0.1) and 12".format(*found))
    fitted = ripple(centre, wave_number).detach()
    save_panels(path, {"measured": measured, "first guess": first, "fitted": fitted})
    return found


if __name__ == "__main__":
    main()
