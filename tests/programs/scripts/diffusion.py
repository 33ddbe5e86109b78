"""A denoising diffusion model: a U-Net with attention, an average of its weights, and sampling."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

STEPS, WIDTH = 20, 8


def time_features(t, size):
    rates = torch.exp(-math.log(1000) * torch.arange(size // 2) / (size // 2))
    angles = t[:, None].float() * rates[None]
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(2, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1))
        self.time = nn.Linear(WIDTH, 2 * after)
        self.norm = nn.GroupNorm(2, after)
        self.second = nn.Sequential(nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(after, after, 3, padding=1))
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        scale, shift = self.time(time)[..., None, None].chunk(2, dim=1)
        return self.second(self.norm(self.first(x)) * (1 + scale) + shift) + self.skip(x)


class Attention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.project = nn.Conv1d(channels, 3 * channels, 1, bias=False)

    def forward(self, x):
        q, k, v = self.project(x.flatten(2)).chunk(3, dim=1)
        weights = torch.einsum("bci,bcj->bij", q, k).mul(q.shape[1] ** -0.5).softmax(dim=-1)
        return x + torch.einsum("bij,bcj->bci", weights, v).reshape_as(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU())
        self.stem = nn.Conv2d(1, WIDTH, 3, padding=1, padding_mode="reflect")
        self.blocks = nn.ModuleDict(
            {"down": Block(WIDTH, WIDTH), "middle": Block(WIDTH, 2 * WIDTH), "up": Block(3 * WIDTH, WIDTH)}
        )
        self.attention = Attention(2 * WIDTH)
        self.head = nn.Conv2d(WIDTH, 1, 1)

    def forward(self, x, t):
        time = self.time(time_features(t, WIDTH))
        skip = self.blocks["down"](self.stem(x), time)
        x = self.attention(self.blocks["middle"](F.avg_pool2d(skip, 2), time))
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)
        return self.head(self.blocks["up"](torch.cat([x, skip], dim=1), time))


def at(schedule, t):
    return schedule.gather(-1, t).reshape(-1, 1, 1, 1)


betas = torch.linspace(1e-3, 0.2, STEPS)
kept = torch.cumprod(1 - betas, dim=0)
variances = betas * (1 - F.pad(kept[:-1], (1, 0), value=1.0)) / (1 - kept)

model = UNet()
average = copy.deepcopy(model).requires_grad_(False).eval()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for step in range(4):
    images = F.interpolate(torch.randn(4, 1, 2, 2).sign(), size=(8, 8))
    t, noise = torch.randint(0, STEPS, (len(images),)), torch.randn_like(images)
    noisy = at(kept.sqrt(), t) * images + at((1 - kept).sqrt(), t) * noise
    loss = F.mse_loss(model(noisy, t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        for slow, fast in zip(average.parameters(), model.parameters()):
            slow.lerp_(fast, 0.1)
    print(step, loss.item())

with torch.inference_mode():
    x = torch.randn(4, 1, 8, 8)
    for i in reversed(range(3)):
        guess = average(x, torch.full((4,), i, dtype=torch.long))
        x = (x - betas[i] / torch.sqrt(1 - kept[i]) * guess) / torch.sqrt(1 - betas[i])
        x += variances[i].sqrt() * torch.randn_like(x)
print("spread of the samples", x.clamp(-1, 1).std().item())
