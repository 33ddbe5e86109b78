"""Classify pictures with a pretrained ResNet-18, then teach it new classes: python examples/resnet18.py

It learns to tell drawn shapes apart, or with `--data FOLDER` your own pictures: a subfolder for each class.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
from pretrained import model_file

import gradwell as gw
from gradwell import nn
from gradwell.nn import functional as F
from gradwell.utils.data import DataLoader, Dataset, random_split

# isort: split
from PIL import Image, ImageDraw, ImageOps

MODEL = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # ImageNet's


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(width // stride, width, stride), Block(width, width, 1))
            for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def load(source=MODEL):
    model = ResNet18()
    model.load_state_dict(gw.load(model_file(source, "model.safetensors")))
    return model.eval()


def read_picture(path, size=224):
    """The middle square of a picture, as the model expects it."""
    with Image.open(path) as picture:
        square = ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (size, size), bleed=0.025)
    return gw.from_numpy((np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION).permute(2, 0, 1)


class Pictures(Dataset):
    def __init__(self, folder, size):
        paths = sorted(Path(folder).glob("[!.]*/[!.]*"))
        self.paths = [path for path in paths if path.suffix.lower() in Image.registered_extensions()]
        self.classes, self.size = sorted({path.parent.name for path in self.paths}), size
        if len(self.classes) < 2 or len(self.paths) < 5:
            raise SystemExit(f"{folder} needs five pictures or more, in a subfolder for each class.")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return read_picture(self.paths[index], self.size), self.classes.index(self.paths[index].parent.name)


def draw_shapes(folder, count=50):
    choose = random.Random(0).randrange
    for name, sides in {"triangle": 3, "square": 4, "circle": 40}.items():
        Path(folder, name).mkdir()
        for number in range(count):
            dark, light = (tuple(choose(low, low + 100) for _ in range(3)) for low in (0, 156))
            picture, outline = (
                Image.new("RGB", (128, 128), light),
                (choose(50, 78), choose(50, 78), choose(30, 48)),
            )
            ImageDraw.Draw(picture).regular_polygon(outline, sides, choose(360), dark)
            picture.save(Path(folder, name, f"{number}.png"))
    return folder


@gw.no_grad()
def classify(model, path):
    """The five likeliest of ImageNet's 1,000 classes, by number, with their probabilities."""
    probabilities, classes = model(read_picture(path)[None])[0].softmax(0).topk(5)
    return dict(zip(classes.tolist(), probabilities.tolist()))


def fine_tune(model, pictures, epochs):
    """Train the last stage and a new head. Returns the accuracy on the fifth of the pictures held out."""
    training, held_out = random_split(pictures, [0.8, 0.2])
    model.requires_grad_(False).layer4.requires_grad_(True)
    model.fc = nn.Linear(model.fc.in_features, len(pictures.classes))
    optimizer = gw.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    batches = DataLoader(training, 16, shuffle=True, num_workers=2, persistent_workers=True)
    for epoch in range(epochs):
        for images, labels in batches:  # in eval mode, so that the norms keep ImageNet's statistics
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        with gw.no_grad():
            right = sum((model(x).argmax(1) == y).sum().item() for x, y in DataLoader(held_out, 16))
        print(f"epoch {epoch + 1}: {right} of {len(held_out)} held-out pictures right")
    return right / len(held_out)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", help="files to classify before the fine-tuning")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--data", help="a folder of pictures, with a subfolder for each class")
    parser.add_argument("--size", type=int, default=128, help="pixels on a side, for the fine-tuning")
    parser.add_argument("--epochs", type=int, default=3, help="0 only classifies")
    options = parser.parse_args(arguments)
    gw.manual_seed(0)
    model = load(options.model)
    with tempfile.TemporaryDirectory() as scratch:
        pictures = Pictures(options.data or draw_shapes(scratch), options.size)
        for path in options.pictures or pictures.paths[:1]:
            print(
                path, *(f"class {number}: {p:.1%}" for number, p in classify(model, path).items()), sep="  "
            )
        return fine_tune(model, pictures, options.epochs) if options.epochs > 0 else None


if __name__ == "__main__":
    main()
