"""Differentially private training: each example's gradient is clipped before noise is added to their sum."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.func import functional_call, grad_and_value, vmap
from torch.utils.data import DataLoader, TensorDataset

BOUND, NOISE = 1.0, 0.1


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3)
        self.hidden = nn.Linear(36, 8)
        self.output = nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x)), 2)
        return self.output(torch.tanh(self.hidden(torch.flatten(x, 1))))


def example_loss(parameters, image, label):
    logits = functional_call(model, parameters, (image.unsqueeze(0),))
    return F.cross_entropy(logits, label.unsqueeze(0))


labels = torch.randint(0, 3, (16,))
images = torch.randn(16, 2, 8, 8) + labels.view(-1, 1, 1, 1)
loader = DataLoader(TensorDataset(images, labels), batch_size=8, shuffle=True)
model = Classifier()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
per_example = vmap(grad_and_value(example_loss), in_dims=(None, 0, 0))

for epoch in range(2):
    for x, y in loader:
        gradients, losses = per_example({name: p.detach() for name, p in model.named_parameters()}, x, y)
        norms = torch.cat([each.flatten(1) for each in gradients.values()], dim=1).norm(dim=1)
        factors = (BOUND / (norms + 1e-6)).clamp(max=1.0)
        for name, p in model.named_parameters():
            total = torch.einsum("i,i...->...", factors, gradients[name])
            p.grad = (total + NOISE * BOUND * torch.randn_like(p)) / len(x)
        optimizer.step()
        print(f"{epoch}: loss {losses.mean().item():.4f}, largest norm {norms.max().item():.3f}")
