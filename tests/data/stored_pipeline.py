"""The pipeline whose state is kept in `files`. Changing it would make that state another pipeline's."""

from pathlib import Path

import gradwell as gw
from gradwell.data import Dataset

FILES = Path(__file__).parent / "files"
STORED, STORED_AFTER = FILES / "iterator_state_1.safetensors", 3


def few(x):
    return Dataset.range(int(x) % 3 + 1).shuffle(2)


def jitter(x):
    return int(x) + 100 * int(gw.randint(9, ()))


def is_odd(x):
    return int(x) % 2


def count():
    yield from range(100)


def every_stage(folder):
    if not (folder / "table.csv").exists():
        (folder / "table.csv").write_bytes(b"x,name\n" + b"".join(b"%d,n%d\n" % (x, x) for x in range(9)))
        (folder / "lines.txt").write_bytes(b"".join(b"line %d\r\n" % x for x in range(9)))
    parts = {
        "rows": Dataset.from_tensor_slices([*range(10)]).shuffle(4, seed=1).skip(1).batch(4).unbatch(),
        "inner": Dataset.range(5).interleave(few, 2, 2, 2).map(jitter, 2),
        "cached": Dataset.range(7).shuffle(7).cache().concatenate(Dataset.range(3).shard(2, 1)),
        "generated": Dataset.from_generator(count).filter(is_odd),
        "table": gw.data.read_csv(folder / "table.csv", label="name"),
        "lines": gw.data.read_text_lines(folder / "lines.txt").shuffle(3, reshuffle_each_iteration=False),
        "records": gw.data.TFRecordDataset(FILES / "examples.tfrecord").map(len),
    }
    repeated = {name: each.repeat() for name, each in parts.items()}
    return Dataset.zip(repeated).shuffle(3).batch(2).take(12).prefetch(1)
