"""A variational autoencoder of binary pictures, written with distributions."""

import torch
from torch import distributions, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset


class Bars(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        image = torch.zeros(1, 8, 8)
        image[:, index % 8] = 1
        return {"image": image if index < 8 else torch.rot90(image, 1, (1, 2)), "index": index}


class Autoencoder(nn.Module):
    def __init__(self, latent=3):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 4, 3, stride=2, padding=1), nn.PReLU(), nn.Flatten(), nn.Linear(64, 2 * latent)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, 32),
            nn.Mish(),
            nn.Unflatten(1, (8, 2, 2)),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(8, 4, 3, padding="same"),
            nn.PixelShuffle(2),
        )

    def forward(self, x):
        mean, spread = self.encoder(x).chunk(2, dim=-1)
        posterior = distributions.Normal(mean, F.softplus(spread) + 1e-4)
        return posterior, self.decoder(posterior.rsample())


model = Autoencoder()
prior = distributions.Normal(torch.zeros(3), torch.ones(3))
optimizer = torch.optim.NAdam(model.parameters(), lr=5e-3)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.5)

for epoch in range(3):
    total = 0.0
    for batch in DataLoader(Bars(), batch_size=8, shuffle=True):
        posterior, logits = model(batch["image"])
        likelihood = distributions.Independent(distributions.Bernoulli(logits=logits), 3)
        divergence = distributions.kl_divergence(posterior, prior).sum(-1)
        loss = (divergence - likelihood.log_prob(batch["image"])).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    scheduler.step(total)
    error = F.binary_cross_entropy(torch.sigmoid(logits), batch["image"])
    print(f"{epoch}: bound {total / 2:.3f}, error {error.item():.4f}, rate {optimizer.param_groups[0]['lr']}")
