"""Fits Burgers' equation with a physics-informed network: first by Adam, and then by L-BFGS."""

import math
from collections import OrderedDict

import numpy as np
import torch
from torch import nn


def derivative(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


class Solution(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        layers = OrderedDict()
        for depth in range(len(sizes) - 2):
            layers[f"linear{depth}"] = nn.Linear(sizes[depth], sizes[depth + 1])
            layers[f"tanh{depth}"] = nn.Tanh()
        self.body, self.head = nn.Sequential(layers), nn.Linear(*sizes[-2:])
        self.log_viscosity = nn.Parameter(torch.tensor(-3.0))
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight, gain=nn.init.calculate_gain("tanh"))
                nn.init.zeros_(module.bias)

    def forward(self, x, t):
        return self.head(self.body(torch.hstack([x, t])))


model = Solution([2, 12, 12, 1]).double()
grid = torch.cartesian_prod(torch.linspace(-1, 1, 7), torch.linspace(0, 1, 5)).double()
x, t = (grid[:, i : i + 1].clone().requires_grad_() for i in range(2))
start = torch.from_numpy(np.linspace(-1, 1, 16)).view(-1, 1)
wall_times = torch.rand(10, 1, dtype=torch.float64)
walls = torch.where(torch.rand(10, 1) < 0.5, -1.0, 1.0).to(wall_times)
criterion = nn.MSELoss()


def closure():
    model.zero_grad()
    u = model(x, t)
    u_x = derivative(u, x)
    residual = derivative(u, t) + u * u_x - model.log_viscosity.exp() * derivative(u_x, x)
    initial = criterion(model(start, torch.zeros_like(start)), -torch.sin(math.pi * start))
    loss = residual.pow(2).mean() + initial + model(walls, wall_times).square().mean()
    loss.backward()
    return loss


optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.9)
for _ in range(4):
    print("Adam", closure().item())
    optimizer.step()
    scheduler.step()

optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4, history_size=5, line_search_fn="strong_wolfe")
for _ in range(2):
    print("L-BFGS", optimizer.step(closure).item())
print("viscosity", model.log_viscosity.exp().item())
