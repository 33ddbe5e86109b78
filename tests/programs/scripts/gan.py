"""A Wasserstein GAN with gradient penalty, on pictures of blobs."""

import torch
import torch.nn as nn
from torch import autograd, optim

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LATENT, BATCH = 6, 8


def real_images(count):
    axis = torch.linspace(-1, 1, 8, device=device)
    rows, columns = torch.meshgrid(axis, axis, indexing="ij")
    centres = torch.rand(count, 2, 1, 1, device=device) - 0.5
    distances = (rows - centres[:, 0]) ** 2 + (columns - centres[:, 1]) ** 2
    return (2 * torch.exp(-4 * distances) - 1).unsqueeze(1)


def initialise(module):
    if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d)):
        nn.init.normal_(module.weight.data, 0.0, 0.2)


def gradient_penalty(critic, real, fake):
    share = torch.rand(real.size(0), 1, 1, 1, device=device)
    mixed = (share * real + (1 - share) * fake).requires_grad_(True)
    scores = critic(mixed)
    slopes = autograd.grad(scores, mixed, grad_outputs=torch.ones_like(scores), create_graph=True)[0]
    return ((slopes.view(real.size(0), -1).norm(2, dim=1) - 1) ** 2).mean()


generator = nn.Sequential(
    nn.ConvTranspose2d(LATENT, 8, 4, bias=False),
    nn.BatchNorm2d(8),
    nn.ReLU(True),
    nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
    nn.Tanh(),
).to(device)
critic = nn.Sequential(
    nn.Conv2d(1, 4, 4, 2, 1),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(4, 8, 3, 1, 1, bias=False),
    nn.InstanceNorm2d(8, affine=True),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(8, 1, 4, bias=False),
    nn.Flatten(0),
).to(device)
generator.apply(initialise)
critic.apply(initialise)
generator_optimizer = optim.Adam(generator.parameters(), lr=1e-3, betas=(0.0, 0.9))
critic_optimizer = optim.Adam(critic.parameters(), lr=1e-3, betas=(0.0, 0.9))

for step in range(3):
    for _ in range(2):
        real = real_images(BATCH)
        fake = generator(torch.randn(BATCH, LATENT, 1, 1, device=device)).detach()
        critic_loss = critic(fake).mean() - critic(real).mean() + 10 * gradient_penalty(critic, real, fake)
        critic.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()
    generator_loss = -critic(generator(torch.randn(BATCH, LATENT, 1, 1, device=device))).mean()
    generator.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
    print(f"{step}: critic {critic_loss.item():.4f}, generator {generator_loss.item():.4f}")
