"""The demo's network for digits, and its training: an ordinary Gradwell program, to read or to copy."""

from collections.abc import Iterator

import gradwell as gw
import gradwell.nn.functional as F
from gradwell import nn

EPOCHS = 15
BATCH_SIZE = 32
LEARNING_RATE = 0.005


def make_model() -> nn.Module:
    """Scores for the ten digits, from images of shape (N, 1, 8, 8)."""
    return nn.Sequential(
        nn.Conv2d(1, 32, kernel_size=3, padding=1),  # 32 x 8 x 8
        nn.ReLU(),
        nn.MaxPool2d(2),  # 32 x 4 x 4
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def train(model: nn.Module, images: gw.Tensor, labels: gw.Tensor, epochs: int = EPOCHS) -> Iterator[float]:
    """Train the model, and yield the mean loss after each epoch."""
    optimizer = gw.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    for epoch in range(epochs):
        model.train()
        # Ever smaller steps let the weights settle.
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - epoch / epochs)
        total = 0.0
        for batch in gw.randperm(len(images)).split(BATCH_SIZE):
            # Smoothing keeps the model from growing too sure of itself. With it, the least loss is 0.5.
            loss = F.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        yield total / len(images)


def accuracy(model: nn.Module, images: gw.Tensor, labels: gw.Tensor) -> float:
    """The share of the images whose own digit gets the highest score."""
    model.eval()
    with gw.no_grad():
        guesses = model(images).argmax(dim=1)
    return (guesses == labels).sum().item() / len(labels)
