"""An encoder-decoder Transformer that learns to reverse padded sequences, saved and resumed half way."""

import io
import math

import torch
from torch import nn

PAD, START, VOCABULARY, WIDTH, LONGEST = 0, 1, 12, 16, 6


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, padding_idx=PAD)
        self.transformer = nn.Transformer(WIDTH, 2, 1, 1, dim_feedforward=24, dropout=0.0, batch_first=True)
        self.output = nn.Linear(WIDTH, VOCABULARY)
        angles = torch.arange(LONGEST).unsqueeze(1) / 100 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        positions = torch.zeros(LONGEST, WIDTH)
        positions[:, 0::2], positions[:, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("positions", positions)

    def embed(self, tokens):
        return self.embedding(tokens) / math.sqrt(2) + self.positions[: tokens.size(1)]

    def forward(self, source, target):
        hidden = self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.size(1)),
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )
        return self.output(hidden)


def make_batch(size):
    lengths, places = torch.randint(2, LONGEST + 1, (size, 1)), torch.arange(LONGEST)
    source = torch.randint(2, VOCABULARY, (size, LONGEST)).masked_fill(places >= lengths, PAD)
    return source, source.gather(1, (lengths - 1 - places) % LONGEST)


def build():
    model = Translator()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
    return model, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=8)


def train(model, optimizer, scheduler, steps):
    criterion = nn.CrossEntropyLoss(ignore_index=PAD, label_smoothing=0.1)
    for _ in range(steps):
        source, target = make_batch(4)
        shifted = torch.roll(target, 1, dims=1)
        shifted[:, 0] = START
        loss = criterion(model(source, shifted).transpose(1, 2), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        print(f"loss {loss.item():.4f}, perplexity {loss.exp().item():.2f}")


if __name__ == "__main__":
    parts, file = build(), io.BytesIO()
    train(*parts, steps=3)
    torch.save([part.state_dict() for part in parts], file)
    file.seek(0)
    parts = build()
    for part, state in zip(parts, torch.load(file, map_location="cpu")):
        part.load_state_dict(state)
    train(*parts, steps=3)
