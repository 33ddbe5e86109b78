"""Transcribes sequences of varying length: spectra, a bidirectional GRU over packed frames, and CTC."""

import torch
import torch.nn as nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

LETTERS, FRAME = 4, 16


def utterance(length):
    letters = torch.randint(1, LETTERS + 1, (length,))
    time = torch.arange(3 * FRAME) / FRAME
    sound = torch.sin(2 * torch.pi * letters[:, None] * time).flatten()
    sound += 0.1 * torch.randn_like(sound)
    frames = sound.unfold(0, FRAME, FRAME) * torch.hann_window(FRAME)
    return torch.fft.rfft(frames).abs().log1p(), letters


def collate(batch):
    spectra, letters = zip(*batch)
    lengths = [torch.tensor([len(each) for each in group]) for group in (spectra, letters)]
    return pad_sequence(spectra, batch_first=True), torch.cat(letters), *lengths


class Transcriber(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(FRAME // 2 + 1, 8, 3, padding=1, bias=False), nn.BatchNorm1d(8), nn.Hardtanh(0, 20)
        )
        self.gru = nn.GRU(8, 6, num_layers=2, batch_first=True, bidirectional=True)
        self.output = nn.Linear(12, LETTERS + 1)

    def forward(self, spectra, lengths):
        x = self.front(spectra.permute(0, 2, 1)).permute(0, 2, 1)
        packed, _ = self.gru(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
        return self.output(pad_packed_sequence(packed)[0]).log_softmax(2)


loader = DataLoader([utterance(n) for n in (2, 4, 1, 3, 3, 2)], batch_size=3, collate_fn=collate)
model, criterion = Transcriber(), nn.CTCLoss(blank=0, zero_infinity=True)
optimizer = torch.optim.Adadelta(model.parameters(), lr=1.0)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)

for epoch in range(2):
    for spectra, letters, frame_counts, letter_counts in loader:
        scores = model(spectra, frame_counts)
        loss = criterion(scores, letters, frame_counts, letter_counts)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.5)
        optimizer.step()
        print(f"{epoch}: loss {loss.item():.4f}")
    scheduler.step()

best = torch.unique_consecutive(scores[:, 0].argmax(-1))
print("letters heard:", best.ne(0).sum().item())
