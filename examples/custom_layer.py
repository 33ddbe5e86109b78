"""A new layer inside an ordinary network: python examples/custom_layer.py

Each feature learns its own activation function, a curve through evenly spaced knots. The layer is one loop,
with no backward pass, and the network learns to tell two spirals apart.
"""

import math

from pictures import save_panels

import gradwell as gw
from gradwell import nn

REACH = 3.0  # the knots span this far to each side of 0, and a curve is flat beyond them


@gw.kernel
def interpolate(x, knots, out):
    last = knots.shape[1] - 1
    for row, feature in gw.parallel(x.shape[0], x.shape[1]):
        place = last * min(max(0.5 + x[row, feature] / (2 * REACH), 0), 1)
        left = min(int(place), last - 1)
        low, high = knots[feature, left], knots[feature, left + 1]
        out[row, feature] = low + (place - left) * (high - low)


class LearnedActivation(nn.Module):
    def __init__(self, features, knots=13):
        super().__init__()
        self.knots = nn.Parameter(gw.linspace(-REACH, REACH, knots).tanh().repeat(features, 1))

    def forward(self, x):
        out = gw.empty_like(x)
        interpolate(x, self.knots, out)
        return out


def spirals(count):
    labels, radii = gw.arange(count) % 2, 0.1 + 0.9 * gw.rand(count)
    angles = 4 * math.pi * radii + math.pi * labels
    return radii[:, None] * gw.stack([angles.cos(), angles.sin()], 1) + 0.02 * gw.randn(count, 2), labels


def main(path="custom_layer.png", iterations=1000):
    gw.manual_seed(0)
    points, labels = spirals(1000)
    model = nn.Sequential(
        nn.Linear(2, 32), LearnedActivation(32), nn.Linear(32, 32), LearnedActivation(32), nn.Linear(32, 2)
    )
    optimizer, losses = gw.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(iterations):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss: {losses[0]:.3g} at first, {losses[-1]:.3g} after {iterations} iterations")

    plane = gw.stack(gw.meshgrid(*[gw.linspace(-1.2, 1.2, 128)] * 2, indexing="ij"), 2)
    with gw.no_grad():
        belief = 2 * model(plane.view(-1, 2)).softmax(1)[:, 1].view(128, 128) - 1
    data, cells = gw.zeros(128, 128), ((points / 2.4 + 0.5) * 127).round().long()
    data[cells[:, 0], cells[:, 1]] = 2.0 * labels - 1
    save_panels(path, {"training points": data, "the network's answer": belief})
    return losses


if __name__ == "__main__":
    main()
