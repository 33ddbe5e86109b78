"""Classifies the nodes of a nearest-neighbour graph, with a graph convolution and graph attention."""

import torch
import torch.nn.functional as F
from torch import nn

NODES, CLASSES = 30, 3


class GraphConvolution(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.linear = nn.Linear(before, after)

    def forward(self, x, edges):
        source, target = edges
        scale = torch.bincount(target, minlength=x.size(0)).float().pow(-0.5)
        messages = self.linear(x)[source] * (scale[source] * scale[target]).unsqueeze(-1)
        return messages.new_zeros(x.size(0), messages.size(1)).index_add_(0, target, messages)


class GraphAttention(nn.Module):
    def __init__(self, before, after, heads):
        super().__init__()
        self.linear = nn.Linear(before, heads * after, bias=False)
        self.score = nn.Parameter(torch.empty(heads, after))
        nn.init.xavier_uniform_(self.score)

    def forward(self, x, edges):
        source, target = edges
        h = self.linear(x).unflatten(-1, self.score.shape)
        scores = (F.leaky_relu(h[source] + h[target], 0.2) * self.score).sum(-1)
        index = target.unsqueeze(-1).expand_as(scores)
        empty = torch.zeros(h.shape[:2])
        largest = empty.scatter_reduce(0, index, scores.detach(), reduce="amax", include_self=False)
        weights = (scores - largest[target]).exp()
        weights = weights / empty.scatter_add(0, index, weights).index_select(0, target)
        return torch.zeros_like(h).index_add(0, target, weights[..., None] * h[source]).mean(dim=1)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConvolution(4, 8), GraphAttention(8, CLASSES, heads=2)

    def forward(self, x, edges):
        x = F.dropout(F.elu(self.first(x, edges)), p=0.2, training=self.training)
        return F.log_softmax(self.second(x, edges), dim=1)


labels = torch.arange(NODES) % CLASSES
features = torch.randn(NODES, 4) + 2 * F.one_hot(labels, 4)
nearest = torch.cdist(features, features).topk(4, largest=False).indices
edges = torch.stack([nearest.flatten(), torch.arange(NODES).repeat_interleave(4)])
edges = torch.unique(torch.cat([edges, edges.flip(0)], dim=1), dim=1)
is_known = torch.zeros(NODES, dtype=torch.bool)
is_known[torch.randperm(NODES)[:18]] = True

model = Network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for epoch in range(5):
    model.train()
    optimizer.zero_grad()
    loss = F.nll_loss(model(features, edges)[is_known], labels[is_known])
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = model(features, edges).argmax(1).eq(labels)[~is_known].float().mean()
    print(f"{epoch}: loss {loss.item():.4f}, accuracy {accuracy.item():.2f}")
