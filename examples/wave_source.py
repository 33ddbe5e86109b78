"""Recover a wave's source from its final state: python examples/wave_source.py

The kernel only runs forward in time. Gradient descent through all its steps finds where the ripples began.
"""

from pictures import save_panels

import gradwell as gw


@gw.kernel
def propagate(before, now, speed, after):
    for row, column in gw.parallel(now.shape[0] - 2, now.shape[1] - 2):
        i, j = row + 1, column + 1
        curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
        after[i, j] = 2 * now[i, j] - before[i, j] + speed[i, j] ** 2 * curvature


def simulate(source, speed, steps):
    before = now = source
    for _ in range(steps):
        after = gw.zeros_like(now)
        propagate(before, now, speed, after)
        before, now = now, after
    return now


def main(path="wave_source.png", size=128, steps=100, iterations=300):
    y, x = gw.meshgrid(gw.linspace(-1, 1, size), gw.linspace(-1, 1, size), indexing="ij")
    eyes = (((x.abs() - 0.2) ** 2 + (y + 0.2) ** 2) / -0.008).exp()
    mouth = (((x**2 + y**2).sqrt() - 0.35) ** 2 / -0.003).exp() * (30 * y - 4).sigmoid()
    source, speed = eyes - mouth, 0.5 + 0.1 * (3 * x + 2 * y).sin()  # in cells a step
    observed = simulate(source, speed, steps)

    guess = gw.zeros(size, size, requires_grad=True)
    optimizer = gw.optim.SGD([guess], lr=0.5, momentum=0.9)

    @gw.function
    def improve():
        optimizer.zero_grad()
        loss = (simulate(guess, speed, steps) - observed).square().sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [improve().item() for _ in range(iterations)]
    print(f"loss: {losses[0]:.3g} at first, {losses[-1]:.3g} after {iterations} iterations")
    panels = {"true source": source, "final state (x4)": 4 * observed, "recovered source": guess.detach()}
    save_panels(path, panels)
    return losses


if __name__ == "__main__":
    main()
