"""Altered files whose checksums are right give errors or results, and never end the process."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import gradwell as gw
from gradwell import nn
from gradwell.nn import functional as F
from tests.deploy.gwm.documents import VERSION_1


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(3, 4), nn.LayerNorm(4)
        self.lstm, self.gru = nn.LSTM(4, 3), nn.GRU(3, 2)

    def forward(self, tokens):
        x = self.norm(self.words(tokens))
        return self.gru(self.lstm(F.scaled_dot_product_attention(x, x, x))[0])[0].softmax(-1)


def images():
    layers = nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.ConvTranspose2d(3, 2, 2, 2)
    return nn.Sequential(*layers, nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.AvgPool2d(2)).eval()


def arranging(x, index):
    values, order = gw.cat([x.flip(1), x.cumsum(1)], 1).topk(3)
    scattered = values.scatter_add(1, order % 3, x[:, 1:] + gw.arange(3))
    return scattered.gather(1, index).var(1), x.T[index[:, 0], index[:, 1]], F.cross_entropy(x, index[:, 0])


@gw.kernel
def histogram(x, step, counts):
    best = 0.0
    for i, j in gw.parallel(x.shape[0], x.shape[1] - 1):
        counts[(i + j) % counts.shape[0]] += x[i, j + 1]
        best = max(best, x[i, j])
    for k in range(0, counts.shape[0], step):
        while counts[k // 2] > best:
            counts[k // 2] -= 1


def counting(x):
    histogram(x, 2, counts := gw.zeros(5))
    return counts


WIDER = {
    "text": (Text, [gw.TensorSpec(("length", "batch"), gw.int64)]),
    "images": (images, [gw.TensorSpec(("batch", 2, 4, 6))]),
    "arranging": (lambda: arranging, [gw.TensorSpec(("batch", 4)), gw.TensorSpec(("batch", 2), gw.int64)]),
    "counting": (lambda: counting, [gw.TensorSpec(("batch", "width"))]),
}


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a timer's signal")
def test_no_mutation_ends_the_process(tmp_path, sweep):
    shutil.copy(VERSION_1, tmp_path)
    gw.manual_seed(0)
    for name, (build, specs) in WIDER.items() if sweep else ():
        gw.deploy.export(build(), specs, tmp_path / f"{name}.gwm")
    count = 10_000 if sweep else 100
    command = [sys.executable, "-m", "tests.deploy.gwm.mutations", str(tmp_path), "0", str(count)]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode == 0, f"at the seed {run.stdout.splitlines()[-1:]}: {run.stderr[-3000:]}"
    print(outcomes := Counter(line.split()[1] for line in run.stdout.splitlines()))
    assert outcomes.total() == count and min(outcomes["refused"], outcomes["ran"]) > count // 20
