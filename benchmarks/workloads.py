"""The six training workloads, written once for `torch` and `gradwell` alike.

Each function takes the framework, and gives a model, a batch of inputs and their labels. With `ragged`, the
sizes are ones that no vector width, tile or cache line divides.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

Workload = tuple[Any, Any, Any]


def _perceptron(m: Any, sizes: list[int], activation: Any, batch: int) -> Workload:
    layers = [layer for pair in pairwise(sizes) for layer in (m.nn.Linear(*pair), activation())]
    return m.nn.Sequential(*layers[:-1]), m.randn(batch, sizes[0]), m.randint(sizes[-1], (batch,))


def tiny(m: Any, ragged: bool) -> Workload:
    return _perceptron(m, [7, 29, 37, 11] if ragged else [8, 32, 32, 10], m.nn.Tanh, 27 if ragged else 32)


def mlp(m: Any, ragged: bool) -> Workload:
    return _perceptron(
        m, [701, 467, 603, 11] if ragged else [784, 512, 512, 10], m.nn.ReLU, 101 if ragged else 128
    )


def cnn(m: Any, ragged: bool) -> Workload:
    nn = m.nn
    batch, side, first, second, hidden = (51, 31, 27, 54, 115) if ragged else (64, 28, 32, 64, 128)
    model = nn.Sequential(
        nn.Conv2d(1, first, 3), nn.ReLU(), nn.Conv2d(first, second, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(second * ((side - 4) // 2) ** 2, hidden), nn.ReLU(), nn.Linear(hidden, 10),
    )  # fmt: skip
    return model, m.randn(batch, 1, side, side), m.randint(10, (batch,))


def resnet(m: Any, ragged: bool) -> Workload:
    nn = m.nn
    batch, side, width = (21, 37, 54) if ragged else (32, 32, 64)

    def convolve(inputs: int, outputs: int, size: int, stride: int) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                *convolve(inputs, outputs, 3, stride), nn.ReLU(), *convolve(outputs, outputs, 3, 1)
            )
            self.shortcut = (
                nn.Identity() if stride == 1 else nn.Sequential(*convolve(inputs, outputs, 1, stride))
            )

        def forward(self, x: Any) -> Any:
            return m.relu(self.body(x) + self.shortcut(x))

    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = [Block(*pair) for pair in pairwise(widths)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)]
    model = nn.Sequential(*convolve(3, width, 3, 1), nn.ReLU(), *blocks, *head)
    return model, m.randn(batch, 3, side, side), m.randint(10, (batch,))


def gpt(m: Any, ragged: bool) -> Workload:
    nn = m.nn
    batch, length, width, heads, vocabulary = (7, 141, 235, 5, 301) if ragged else (8, 128, 256, 4, 256)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.merge = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any) -> Any:
            parts = [
                part.view(batch, length, heads, -1).transpose(1, 2)
                for part in self.project(x).split(width, 2)
            ]
            attended = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
            self.body = nn.Sequential(
                *(Block() for _ in range(4)), nn.LayerNorm(width), nn.Linear(width, vocabulary)
            )

        def forward(self, tokens: Any) -> Any:
            return self.body(self.tokens(tokens) + self.positions(m.arange(length))).flatten(0, 1)

    return Model(), m.randint(vocabulary, (batch, length)), m.randint(vocabulary, (batch * length,))


def lstm(m: Any, ragged: bool) -> Workload:
    nn = m.nn
    batch, length, width, vocabulary = (27, 71, 235, 301) if ragged else (32, 64, 256, 256)

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
            self.lstm = nn.LSTM(width, width, 2, batch_first=True)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.lstm(self.tokens(tokens))[0]).flatten(0, 1)

    return Model(), m.randint(vocabulary, (batch, length)), m.randint(vocabulary, (batch * length,))


WORKLOADS = {each.__name__: each for each in (tiny, mlp, cnn, resnet, gpt, lstm)}


def training_step(m: Any, name: str, ragged: bool = False, tuned: bool = False) -> Callable[[], Any]:
    """Forward, cross-entropy, backward and Adam. `tuned` is channels-last with fused Adam."""
    m.manual_seed(0)
    model, inputs, labels = WORKLOADS[name](m, ragged)
    if tuned and inputs.ndim == 4:
        model, inputs = model.to(memory_format=m.channels_last), inputs.to(memory_format=m.channels_last)
    # So slow a rate that the one batch is never memorised: vanishing gradients would turn subnormal, and
    # slow.
    optimizer = m.optim.Adam(model.parameters(), lr=1e-6, **({"fused": True} if tuned else {}))

    def step() -> Any:
        optimizer.zero_grad()
        loss = m.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
