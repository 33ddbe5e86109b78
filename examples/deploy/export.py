"""Trains the demo's network and exports it as native code: python examples/deploy/export.py

It writes into `build`, beside this file, a library for this machine, its header, WebAssembly, and ten
digits that the network wasn't trained on. Each of the other files here says how to run it.
"""

import sys
from pathlib import Path

import numpy as np

import gradwell as gw
from gradwell.cli.classifier import accuracy, make_model, train

LIBRARY = {"win32": "digits.dll", "darwin": "libdigits.dylib"}.get(sys.platform, "libdigits.so")


def load_digits(split):
    """All of its images, with pixels from 0 to 1, and their labels."""
    digits = gw.datasets.load("digits", split)
    images, labels = next(iter(digits.batch(len(digits))))
    return images / 255, labels


def main(folder=Path(__file__).parent / "build"):
    training, test = load_digits("train"), load_digits("test")
    gw.manual_seed(0)
    network = make_model()
    *_, loss = train(network, *training)
    print(f"loss {loss:.3f}, test accuracy {accuracy(network, *test):.4f}")

    model = gw.nn.Sequential(network, gw.nn.Softmax(dim=1)).eval()
    spec = gw.TensorSpec(("batch", 1, 8, 8), gw.float32, name="images")
    folder.mkdir(exist_ok=True)
    for name in ("digits.wasm", LIBRARY):
        gw.deploy.export(model, [spec], folder / name)
        print(f"{folder / name}: {(folder / name).stat().st_size:,} bytes")

    images, labels = test
    samples = images[[labels.tolist().index(digit) for digit in range(10)]]
    np.savetxt(folder / "samples.txt", samples.flatten(1).numpy(), fmt="%g")
    return model


if __name__ == "__main__":
    main()
