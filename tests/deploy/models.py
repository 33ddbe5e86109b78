"""The models that every format has to hold, each with its specs and a way to make inputs."""

from typing import NamedTuple

import numpy as np

import gradwell as gw
from gradwell import nn


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 32), nn.Embedding(256, 32)
        self.block = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.head = nn.Linear(32, 50)

    def forward(self, tokens):
        return self.head(self.block(self.tokens(tokens) + self.positions(gw.arange(tokens.shape[1]))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 20, 2, batch_first=True), nn.Linear(20, 3)

    def forward(self, series):
        states, (_, cell) = self.lstm(series)
        return self.head(states[:, -1]), cell


class Shrinking(nn.Module):
    """How often its loop runs, and which branch it takes, depend on the data."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 5)

    def forward(self, x):
        x = self.linear(x) * 40
        while x.abs().max() > 1:
            x = x / 2
        return x + 1 if x.sum() > 0 else x.sin()


@gw.kernel
def running_maximum(x, out):
    for i in gw.parallel(x.shape[0]):
        highest = x[i, 0]
        for j in range(x.shape[1]):
            highest = max(highest * 0.9, x[i, j])
            out[i, j] = highest


class WithKernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 7)

    def forward(self, x):
        x = self.linear(x)
        running_maximum(x, out := gw.empty_like(x))
        return out.tanh()


def mlp():
    return nn.Sequential(nn.Linear(30, 70), nn.ReLU(), nn.Linear(70, 64), nn.Tanh(), nn.Linear(64, 10))


def cnn():
    norm = nn.BatchNorm2d(16)
    norm.running_mean.uniform_(-1, 1), norm.running_var.uniform_(0.5, 2)
    first = nn.Conv2d(3, 16, 3, padding=1), norm, nn.ReLU(), nn.Conv2d(16, 24, 3, padding=1), nn.MaxPool2d(2)
    last = nn.Conv2d(24, 8, 3, stride=2), nn.Flatten(), nn.Linear(8 * 3 * 4, 10), nn.Softmax(1)
    return nn.Sequential(*first, *last)


class Case(NamedTuple):
    build: object
    shape: tuple
    dtype: object = gw.float32

    def model(self):
        gw.manual_seed(0)
        return self.build().eval()

    def specs(self, **fixed):
        return [gw.TensorSpec([fixed.get(size, size) for size in self.shape], self.dtype, name="x")]

    def inputs(self, batch, length=9):
        shape = [{"batch": batch, "length": length}.get(size, size) for size in self.shape]
        generator = np.random.default_rng(batch)
        if self.dtype is gw.int64:
            return [generator.integers(0, 50, shape)]
        return [generator.normal(size=shape).astype(np.float32)]


CASES = {
    "mlp": Case(mlp, ("batch", 30)),
    "cnn": Case(cnn, ("batch", 3, 16, 20)),
    "transformer": Case(Transformer, ("batch", "length"), gw.int64),
    "lstm": Case(Recurrent, ("batch", "length", 6)),
    "loop": Case(Shrinking, ("batch", 5)),
    "kernel": Case(WithKernel, ("batch", 5)),
}
BATCHES = (1, 2, 7, 33)


def assert_matches_eager(results, model, arrays):
    """`results` is a list of arrays."""
    with gw.no_grad():
        wanted = model(*map(gw.from_numpy, arrays))
    for found, each in zip(results, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(np.asarray(found), each.numpy(), rtol=1e-4, atol=1e-4, strict=True)
