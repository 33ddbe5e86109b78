"""A Llama-style decoder: RMS norm, rotary positions, grouped-query attention and a gated feed-forward."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

VOCABULARY, WIDTH, HEADS, KEY_HEADS, CONTEXT = 23, 32, 4, 2, 12
HEAD = WIDTH // HEADS


def rotate(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns[None, :, None]).flatten(3).type_as(x)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, eps=1e-5), nn.RMSNorm(WIDTH, eps=1e-5)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate, self.up = nn.Linear(WIDTH, 48, bias=False), nn.Linear(WIDTH, 48, bias=False)
        self.down = nn.Linear(48, WIDTH, bias=False)

    def forward(self, x, turns):
        batch, length, _ = x.shape
        heads = self.qkv(self.attention_norm(x)).view(batch, length, -1, HEAD)
        q, k, v = heads.split([HEADS, KEY_HEADS, KEY_HEADS], dim=2)
        q, k, v = (each.transpose(1, 2) for each in (rotate(q, turns), rotate(k, turns), v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).contiguous().view(batch, length, WIDTH))
        h = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.norm = nn.RMSNorm(WIDTH, eps=1e-5)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=0.1)
        angles = torch.outer(torch.arange(CONTEXT), 1.0 / 10000 ** (torch.arange(0, HEAD, 2).float() / HEAD))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles), persistent=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.turns[: tokens.size(1)])
        return self.head(self.norm(x))


torch.manual_seed(0)
text = torch.arange(200) ** 2 % VOCABULARY
model = Decoder()
groups = [
    {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=3e-3, betas=(0.9, 0.95))
phases = [LinearLR(optimizer, start_factor=0.2, total_iters=2), CosineAnnealingLR(optimizer, T_max=4)]
scheduler = SequentialLR(optimizer, phases, milestones=[2])

for step in range(5):
    for _ in range(2):
        starts = torch.randint(len(text) - CONTEXT, (3,))
        window = torch.stack([text[start : start + CONTEXT + 1] for start in starts])
        loss = F.cross_entropy(model(window[:, :-1]).view(-1, VOCABULARY), window[:, 1:].reshape(-1))
        (loss / 2).backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad(set_to_none=True)
    print(f"{step}: loss {loss.item():.4f}, norm {norm.item():.3f}, rate {scheduler.get_last_lr()[0]:.5f}")

model.eval()
tokens = text[None, :4]
with torch.no_grad():
    for _ in range(3):
        tokens = torch.cat((tokens, model(tokens)[:, -1].argmax(dim=-1, keepdim=True)), dim=1)
        print(tokens[0, -1].item())
