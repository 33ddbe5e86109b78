"""A soft body learns to walk: python examples/soft_body.py

The body is elastic particles, simulated by the moving-least-squares material point method (Hu et al., 2018).
A small network works the muscles in its legs, and is trained by the gradient of the distance walked.
"""

from pictures import save_particles

import gradwell as gw
from gradwell import nn

CELLS, MARGIN = 48, 3  # cells to a unit of length, and the thickness of the floor and walls in cells
GRID = (4 * CELLS // 3, CELLS // 2)
DT, SUBSTEPS = 2e-3, 10  # the controller acts once in so many steps
MU, LAMBDA, STRENGTH, GRAVITY = 10.0, 10.0, 6.0, 4.0
LENGTH, MUSCLES = 10 / CELLS, 4
UP = gw.vec(0.0, 1.0)


def stencil(position):
    """The first of a particle's 3 by 3 nodes, its distance from that in cells, and its spline weights."""
    base = (position * CELLS - 0.5).int()
    fx = position * CELLS - base
    return base, fx, [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]


@gw.kernel
def particles_to_grid(x, v, C, F, tension, momentum, mass):
    for p in gw.parallel(len(x)):
        base, fx, w = stencil(x[p])
        F[p] = (gw.mat.identity(2) + DT * C[p]) @ F[p]
        (rotation, _), J, fibre = F[p].polar(), F[p].det(), F[p] @ UP
        stress = 2 * MU * (F[p] - rotation) @ F[p].T + LAMBDA * J * (J - 1) * gw.mat.identity(2)
        stress += STRENGTH * tension[p] * fibre.outer(fibre)
        affine = C[p] - DT * 4 * CELLS**2 * stress
        for i in range(3):
            for j in range(3):
                offset, weight = gw.vec(i, j), w[i].x * w[j].y
                momentum[base + offset] += weight * (v[p] + affine @ (offset - fx) / CELLS)
                mass[base + offset] += weight


@gw.kernel
def update_grid(momentum, mass, velocity):
    for i, j in gw.parallel(*GRID):
        v = momentum[i, j] / (mass[i, j] + 1e-6) - DT * GRAVITY * UP
        lands = j < MARGIN and v.dot(UP) < 0
        in_wall = not MARGIN <= i < GRID[0] - MARGIN or j >= GRID[1] - MARGIN
        velocity[i, j] = gw.vec.zero(2) if lands or in_wall else v


@gw.kernel
def grid_to_particles(velocity, x, v, C):
    for p in gw.parallel(len(x)):
        base, fx, w = stencil(x[p])
        new_v, new_C = gw.vec.zero(2), gw.mat.zero(2)
        for i in range(3):
            for j in range(3):
                offset = gw.vec(i, j)
                share = w[i].x * w[j].y * velocity[base + offset]
                new_v += share
                new_C += 4 * CELLS * share.outer(offset - fx)
        v[p], C[p] = new_v, new_C
        x[p] += DT * new_v


def build_body():
    """A torso on two legs: the particles' positions, and which of the muscles each belongs to."""
    cells = [(i, j) for i in range(20) for j in range(16) if j >= 10 or not 6 <= i < 14]
    muscles = [[j < 10 and first <= i < first + 3 for first in (0, 3, 14, 17)] for i, j in cells]
    return (gw.tensor(cells) / 2 + gw.tensor([8.25, MARGIN - 0.25])) / CELLS, gw.tensor(muscles).float()


def walk(controller, start, muscles, moves):
    """The particles' positions and tensions at each of the controller's moves."""
    count = len(start)
    x, v, C, F = start.clone(), gw.zeros(count, 2), gw.zeros(count, 2, 2), gw.eye(2).repeat(count, 1, 1)
    positions, tensions = gw.zeros(moves, count, 2), gw.zeros(moves, count)
    for move in range(gw.tensor(moves)):  # with a tensor for its bound, the loop is not unrolled
        rhythm = (30 * DT * SUBSTEPS * move + gw.arange(4) * gw.pi / 2).sin()
        posture = muscles.T @ (x - x.mean(0)) / muscles.sum(0)[:, None]
        tension = muscles @ controller(gw.cat([rhythm, posture.flatten()]))
        for _ in range(SUBSTEPS):
            momentum, mass, velocity = gw.zeros(*GRID, 2), gw.zeros(GRID), gw.empty(*GRID, 2)
            particles_to_grid(x, v, C, F, tension, momentum, mass)
            update_grid(momentum, mass, velocity)
            grid_to_particles(velocity, x, v, C)
        positions[move], tensions[move] = x, tension
    return positions, tensions


def main(path="soft_body.gif", moves=60, iterations=100):
    gw.manual_seed(0)
    start, muscles = build_body()
    controller = nn.Sequential(nn.Linear(4 + 2 * MUSCLES, 32), nn.Tanh(), nn.Linear(32, MUSCLES), nn.Tanh())
    optimizer, distances = gw.optim.Adam(controller.parameters(), lr=0.005), []

    @gw.function
    def improve():
        optimizer.zero_grad()
        positions, tensions = walk(controller, start, muscles, moves)
        distance = (positions[-1] - start)[:, 0].mean() / LENGTH
        (-distance).backward()
        nn.utils.clip_grad_norm_(controller.parameters(), 1.0)
        optimizer.step()
        return distance.detach(), positions.detach(), tensions.detach()

    for iteration in range(iterations):
        distance, positions, tensions = improve()
        distances.append(distance.item())
        if iteration % 10 == 0 or iteration == iterations - 1:
            print(f"iteration {iteration}: walks {distances[-1]:.2f} of its length")
    floor, extent = (MARGIN - 0.5) / CELLS, [each / CELLS for each in GRID]
    save_particles(path, positions.numpy(), tensions.numpy(), floor, extent)
    return distances


if __name__ == "__main__":
    main()
