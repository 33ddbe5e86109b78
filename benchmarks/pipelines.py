"""Input pipelines beside PyTorch's DataLoader and tf.data, and a CSV file's memory.

python benchmarks/pipelines.py [--small]

A step is one whole epoch. Each library tries several settings, and its quickest then takes turns with the
others'. Gradwell and PyTorch decode with the same pillow function, and tf.data with its own operations.
"""

import argparse
import importlib
import math
import multiprocessing
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from entrants import _resident_megabytes
from harness import Contender, processor, speedup, take_turns
from PIL import Image

from gradwell.runtime.cpu_count import default_thread_count

LIBRARIES = ("gradwell", "torch", "tensorflow")
BATCH, PHOTO, CROP = 64, (500, 375), 224

Settings = dict[str, Callable[[], Iterable[Any]]]


def write_photos(folder: Path, count: int) -> None:
    """Smooth colour and some grain, which compress about as a photograph does."""
    generator = np.random.default_rng(0)
    for number in range(count):
        colours = Image.fromarray(generator.integers(30, 225, (12, 16, 3), np.uint8)).resize(PHOTO)
        grain = generator.integers(0, 30, (PHOTO[1], PHOTO[0], 1), np.uint8)
        Image.fromarray(np.asarray(colours) + grain).save(folder / f"{number}.jpg", quality=90)


def augmented(library: Any, path: str, label: Any) -> tuple[Any, Any]:
    """Decode, crop at random, resize, flip half of the time, and scale to float32 from -1 to 1."""
    with Image.open(path) as image:
        side = random.randint(CROP, PHOTO[1])
        left, top = random.randint(0, PHOTO[0] - side), random.randint(0, PHOTO[1] - side)
        crop = image.resize((CROP, CROP), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    if random.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return library.from_numpy(np.array(crop)).float().div_(127.5).sub_(1), label


def augmented_by_tensorflow(tf: Any, path: Any, label: Any) -> tuple[Any, Any]:
    side = tf.random.uniform((), CROP, PHOTO[1] + 1, tf.int32)
    left, top = (tf.random.uniform((), 0, size - side + 1, tf.int32) for size in PHOTO)
    crop = tf.io.decode_and_crop_jpeg(tf.io.read_file(path), [top, left, side, side], channels=3)
    return tf.image.random_flip_left_right(tf.image.resize(crop, (CROP, CROP))) / 127.5 - 1, label


class Photos:
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return augmented(importlib.import_module("torch"), self.paths[index], index % 10)


def in_memory(library: Any, count: int) -> Settings:
    arrays = np.random.default_rng(0).random((count, 28, 28), np.float32), np.arange(count) % 10
    if library.__name__ != "torch":
        batches = library.data.Dataset.from_tensor_slices(arrays).shuffle(count).batch(BATCH)
        return {"plain": lambda: batches, "prefetch": lambda: batches.prefetch(library.data.AUTOTUNE)}
    data = library.utils.data
    rows = data.TensorDataset(*map(library.from_numpy, arrays))
    # With a sampler of batches in place of `batch_size`, PyTorch gathers by indices too.
    gathering = {"batch_size": None, "sampler": data.BatchSampler(data.RandomSampler(rows), BATCH, False)}
    return {
        "row by row": partial(data.DataLoader, rows, BATCH, shuffle=True),
        "gathering": partial(data.DataLoader, rows, **gathering),
        "gathering, 1 worker": partial(data.DataLoader, rows, **gathering, **_workers(1)),
    }


def _workers(count: int) -> dict[str, Any]:
    return {"num_workers": count, "persistent_workers": True, "multiprocessing_context": "fork"}


def jpeg(library: Any, paths: list[str]) -> Settings:
    if library.__name__ == "torch":
        cores, loader = (
            default_thread_count(),
            partial(library.utils.data.DataLoader, Photos(paths), BATCH, True),
        )
        return {
            f"{n} workers": partial(loader, **_workers(n))
            for n in sorted({cores // 2 or 1, cores, 2 * cores})
        }
    function = augmented_by_tensorflow if library.__name__ == "tensorflow" else augmented
    rows = library.data.Dataset.from_tensor_slices((paths, np.arange(len(paths)) % 10)).shuffle(len(paths))
    batches = rows.map(lambda *row: function(library, *row), library.data.AUTOTUNE).batch(BATCH)
    return {
        "AUTOTUNE": lambda: batches,
        "AUTOTUNE, prefetch": lambda: batches.prefetch(library.data.AUTOTUNE),
    }


def _epoch(batches: Iterable[Any], count: int) -> None:
    if (seen := sum(len(labels) for _, labels in batches)) != count:
        raise RuntimeError(f"An epoch gave {seen} of {count} examples.")


def choose(
    state: dict[str, Any], library: str, pipeline: Callable[..., Settings], data: Any, count: int
) -> str:
    """Make `state["step"]` an epoch with the library's quickest setting, and name that."""
    multiprocessing.current_process().daemon = False  # or it couldn't start a DataLoader's workers
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    best = math.inf, "", None
    for name, make in pipeline(importlib.import_module(library), data).items():
        step = partial(_epoch, make(), count)
        step()
        start = time.perf_counter()
        step()
        best = min(best, (time.perf_counter() - start, name, step))
    state["step"] = best[2]
    return best[1]


def compare(contenders: dict[str, Contender], rounds: int, pipeline: Any, data: Any, count: int) -> None:
    settings = {name: each.call(choose, name, pipeline, data, count) for name, each in contenders.items()}
    times = take_turns(contenders, rounds, 0.3)
    print(f"{pipeline.__name__}: {count} examples in batches of {BATCH}")
    for name, own in times.items():
        ratio = "" if name == "gradwell" else f"  Gradwell is {speedup(times['gradwell'], own):.2f}x this"
        print(f"  {name:10} {count / statistics.median(own):10.0f} examples/s ({settings[name]}){ratio}")


def stream(_: dict[str, Any], path: Path) -> tuple[int, float, float]:
    read_csv = importlib.import_module("gradwell").data.read_csv
    start = time.perf_counter()
    rows = sum(len(labels) for _, labels in read_csv(path, label="kind").batch(BATCH))
    return rows, time.perf_counter() - start, _resident_megabytes("VmHWM")


def csv_memory(folder: Path, count: int) -> None:
    values = np.random.default_rng(0).normal(size=(count, 4))
    lines = "".join(f"{a:.4f},{b:.4f},{c:.4f},{d:.4f},kind {int(a > b)}\n" for a, b, c, d in values)
    print("csv: choosing the types and one pass in batches, each in a new process")
    for times in (1, 10):
        (path := folder / f"{times}.csv").write_text("a,b,c,d,kind\n" + lines * times)
        contender = Contender()
        rows, seconds, megabytes = contender.call(stream, path)
        contender.close()
        print(
            f"  {rows:8} rows, {path.stat().st_size / 1e6:5.1f} MB: {seconds:4.1f} s, peak {megabytes:.1f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only see that it runs")
    small = parser.parse_args().small
    rows, photos, repeats, lines, rounds = (2000, 8, 8, 30_000, 1) if small else (60_000, 128, 6, 100_000, 5)
    print(processor())
    with tempfile.TemporaryDirectory() as name:
        write_photos(folder := Path(name), photos)
        paths = sorted(map(str, folder.glob("*.jpg"))) * repeats
        contenders = {each: Contender({"TF_CPP_MIN_LOG_LEVEL": "2"}) for each in LIBRARIES}
        compare(contenders, rounds, in_memory, rows, rows)
        compare(contenders, rounds, jpeg, paths, len(paths))
        for each in contenders.values():
            each.close()
        csv_memory(folder, lines)


if __name__ == "__main__":
    main()
