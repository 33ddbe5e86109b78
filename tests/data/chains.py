"""Seeded random pipelines, which Gradwell, TensorFlow and a plain Python model each build."""

import itertools
from functools import partial

import numpy as np

import gradwell as gw

AUTOTUNE = -1


def random_chain(generator, shuffles=False):
    """A source and some steps. Elements are integers at each step's end, until the last may batch them."""

    def number(low, high):
        return int(generator.integers(low, high + 1))

    def calls():
        return [None, 1, 3, AUTOTUNE][number(0, 3)]

    steps = {
        "map": lambda: (number(1, 5), calls()),
        "filter": lambda: (number(2, 4),),
        "take_while": lambda: (number(20, 90),),
        "take": lambda: (number(-1, 40),),
        "skip": lambda: (number(0, 5),),
        "shard": lambda: (count := number(1, 3), number(0, count - 1)),
        "repeat": lambda: (number(1, 3),),
        "cycle": lambda: (number(0, 50),),
        "rebatch": lambda: (number(1, 5), bool(number(0, 1)), number(0, 2)),
        "interleave": lambda: (number(1, 4), number(1, 3), calls()),
        "flat_map": lambda: (),
        "zip": lambda: (number(5, 50),),
        "enumerate": lambda: (number(0, 3),),
        "concatenate": lambda: (number(0, 5),),
        "cache": lambda: (),
        "prefetch": lambda: (number(-1, 3),),
    }
    if shuffles:
        steps["shuffle"] = lambda: (number(1, 30), [None, 4][number(0, 1)], bool(number(0, 3)))
        steps["jitter"] = lambda: (calls(),)
        steps["shuffled_inside"] = lambda: ([None, 4][number(0, 1)], calls())
    names = [*steps, *["shuffle"] * 4 * shuffles]
    chain = [(["range", "slices", "generator"][number(0, 2)], number(0, 25))]
    chain += [(name, *steps[name]()) for name in map(str, generator.choice(names, number(1, 5)))]
    last = ["none", "batch", "padded_batch"][number(0, 2)]
    return [*chain, (last, number(1, 5), bool(number(0, 1)))]


def _count_to(count):
    yield from range(count)


class Gradwell:
    """Its functions work on Python's integers, which needs no kernel."""

    Dataset = gw.data.Dataset

    def generated(self, count):
        return self.Dataset.from_generator(_count_to, args=[count])

    def on_numbers(self, function):
        return lambda *tensors: function(*map(int, tensors))

    def ramp(self, x):
        return np.arange(int(x) % 4)


class TensorFlow:
    def __init__(self, tf):
        self.tf, self.Dataset = tf, tf.data.Dataset

    def generated(self, count):
        signature = self.tf.TensorSpec((), self.tf.int64)
        return self.Dataset.from_generator(partial(_count_to, count), output_signature=signature)

    def on_numbers(self, function):
        return function

    def ramp(self, x):
        return self.tf.range(x % 4)


def build(library, chain):
    Dataset, on_numbers = library.Dataset, library.on_numbers
    few = on_numbers(lambda x: Dataset.range(x, x + x % 4))
    added = on_numbers(lambda a, b: a + 2 * b)

    def extended(dataset, step):
        match step:
            case "range", count:
                return Dataset.range(count)
            case "slices", count:
                return Dataset.from_tensor_slices(np.arange(count, dtype=np.int64))
            case "generator", count:
                return library.generated(count)
            case "map", factor, calls:
                return dataset.map(on_numbers(lambda x: (x * factor + 1) % 101), num_parallel_calls=calls)
            case "filter", modulus:
                return dataset.filter(on_numbers(lambda x: x % modulus != 0))
            case "take_while", bound:
                return dataset.take_while(on_numbers(lambda x: x < bound))
            case "cycle", count:
                return dataset.repeat().take(count)
            case "rebatch", size, drops, skipped:
                return dataset.batch(size, drop_remainder=drops).skip(skipped).unbatch()
            case "interleave", cycle, block, calls:
                calls = calls and min(calls, cycle)  # TensorFlow wants no more
                return dataset.interleave(few, cycle, block, num_parallel_calls=calls)
            case ("flat_map",):
                return dataset.flat_map(few)
            case "zip", count:
                return Dataset.zip((dataset, Dataset.range(count))).map(added)
            case "enumerate", start:
                return dataset.enumerate(start).map(added)
            case "concatenate", count:
                return dataset.concatenate(Dataset.range(count))
            case "jitter", calls:
                return dataset.map(lambda x: int(x) + int(gw.randint(9, ())), calls)
            case "shuffled_inside", seed, calls:
                return dataset.interleave(lambda x: few(x).shuffle(3, seed), 2, 1, calls)
            case "none", *_:
                return dataset
            case "padded_batch", size, drops:
                rows = dataset.map(lambda x: {"x": x, "ramp": library.ramp(x)})
                return rows.padded_batch(size, padding_values=np.int64(-1), drop_remainder=drops)
            case name, *arguments:
                return getattr(dataset, name)(*arguments)

    dataset = None
    for step in chain:
        dataset = extended(dataset, step)
    return dataset


def _batches(items, size, drops):
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    return [each for each in batches if len(each) == size or not drops]


def _interleaved(lists, cycle, block):
    waiting, slots, result = [iter(each) for each in lists], [None] * cycle, []
    while waiting or any(slots):
        for place in range(cycle):
            if slots[place] is None and waiting:
                slots[place] = waiting.pop(0)
            result += (taken := list(itertools.islice(slots[place] or (), block)))
            if len(taken) < block:
                slots[place] = None
    return result


def _padded(batch):
    longest = max(x % 4 for x in batch)
    return {"x": batch, "ramp": [[*range(x % 4), *[-1] * (longest - x % 4)] for x in batch]}


def model(chain):
    items = list(range(chain[0][1]))
    for step in chain[1:]:
        few = [range(x, x + x % 4) for x in items]
        match step:
            case "map", factor, _:
                items = [(x * factor + 1) % 101 for x in items]
            case "filter", modulus:
                items = [x for x in items if x % modulus]
            case "take_while", bound:
                items = list(itertools.takewhile(bound.__gt__, items))
            case "take", count if count >= 0:
                items = items[:count]
            case "skip", count:
                items = items[count:]
            case "shard", count, index:
                items = items[index::count]
            case "repeat", count:
                items = items * count
            case "cycle", count:
                items = list(itertools.islice(itertools.cycle(items), count))
            case "rebatch", size, drops, skipped:
                items = [x for batch in _batches(items, size, drops)[skipped:] for x in batch]
            case "interleave", cycle, block, _:
                items = _interleaved(few, cycle, block)
            case ("flat_map",):
                items = [x for each in few for x in each]
            case "zip", count:
                items = [x + 2 * y for x, y in zip(items, range(count))]
            case "enumerate", start:
                items = [place + 2 * x for place, x in enumerate(items, start)]
            case "concatenate", count:
                items = [*items, *range(count)]
            case "batch", size, drops:
                items = _batches(items, size, drops)
            case "padded_batch", size, drops:
                items = [_padded(batch) for batch in _batches(items, size, drops)]
    return items


def plain(value):
    """An element, or an iterable of them, in Python's own values."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, str | bytes | int | float | None) else [plain(each) for each in value]
