import collections
import importlib.util
import itertools
import random
import signal
import threading
import time

import numpy as np
import pytest

import gradwell as gw
from gradwell.data import AUTOTUNE, Dataset
from gradwell.utils.data import ChainDataset, DataLoader, TensorDataset, get_worker_info
from tests.data import chains
from tests.data.chains import plain

Point = collections.namedtuple("Point", "x y")


def pipeline_threads():
    return [each for each in threading.enumerate() if each.name == "gradwell-data"]


def test_random_chains_give_what_plain_python_gives(sweep):
    for seed in range(2000 if sweep else 150):
        chain = chains.random_chain(np.random.default_rng(seed))
        dataset, expected = chains.build(chains.Gradwell(), chain), chains.model(chain)
        assert plain(dataset) == plain(dataset.as_numpy_iterator()) == expected, chain
        if (count := int(dataset.cardinality())) >= 0 and all(step[0] != "cycle" for step in chain):
            assert count == len(expected), chain
    assert not pipeline_threads()


def test_random_chains_give_what_tensorflow_gives(sweep):
    if not sweep or not importlib.util.find_spec("tensorflow"):
        pytest.skip("this needs --sweep and TensorFlow")
    peer = chains.TensorFlow(importlib.import_module("tensorflow"))
    for seed in range(300):
        chain = chains.random_chain(np.random.default_rng(seed))
        ours, theirs = chains.build(chains.Gradwell(), chain), chains.build(peer, chain)
        assert plain(ours) == plain(theirs.as_numpy_iterator()), chain
        counts = int(ours.cardinality()), int(theirs.cardinality())
        assert min(counts) < 0 or counts[0] == counts[1], chain


def test_elements_are_nests_of_tensors_and_strings():
    columns = {"at": Point([1, 2], np.array([0.5, 1.5])), "name": ["a", "é"], "flag": [True, False]}
    first, _ = Dataset.from_tensor_slices(columns)
    assert type(first["at"]) is Point and first["name"] == "a"
    assert [each.dtype for each in (*first["at"], first["flag"])] == [gw.int64, gw.float64, gw.bool]
    for dataset in (
        Dataset.from_tensor_slices(columns),
        Dataset.from_tensor_slices(columns).map(lambda x: x),
    ):
        assert plain(dataset.batch(2)) == [plain(columns)]
        assert plain(dataset.batch(2).unbatch()) == plain(dataset)
    assert plain(Dataset.from_tensors((1.5, "a", [[1, 2]]))) == [(1.5, "a", [[1, 2]])]
    assert plain(Dataset.from_tensors(Point(1, 2)).map(lambda point: [point.y, point.x])) == [(2, 1)]
    assert plain(Dataset.from_tensors("ab").map(lambda text: list(text.encode()))) == [[97, 98]]
    assert plain(Dataset.zip({"a": Dataset.range(2), "b": Dataset.counter(5, 2)})) == [
        {"a": 0, "b": 5},
        {"a": 1, "b": 7},
    ]
    assert int(Dataset.range(5).reduce(0, lambda total, x: int(total) + int(x))) == 10


@pytest.mark.parametrize(
    "array", [np.arange(12, dtype=">u2").reshape(4, 3), np.arange(24.0).reshape(3, 8).T[::-2]]
)
def test_arrays_of_any_layout_are_sliced(array):
    dataset = Dataset.from_tensor_slices(array)
    assert plain(dataset) == plain(dataset.batch(3).unbatch()) == array.tolist()
    assert plain(Dataset.range(1).map(lambda _: array)) == [array.tolist()]


def test_large_elements_are_stacked():
    dataset = Dataset.range(3).map(lambda x: np.full((300, 500), int(x), np.float32).T).batch(3)
    (batch,) = dataset.as_numpy_iterator()
    assert batch.shape == (3, 500, 300) and (batch == np.arange(3)[:, None, None]).all()


def test_writing_to_an_element_changes_no_source_and_no_cache():
    def spoil(x):
        x.numpy()[...] += 100
        return x

    def reusing():
        buffer = np.zeros(1, np.int64)
        for buffer[0] in range(3):
            yield buffer

    rows = Dataset.from_tensor_slices(gw.tensor([[0], [1], [2]]))
    for source in (
        rows,
        rows.batch(2).unbatch(),
        rows.map(lambda x: x).cache(),
        Dataset.from_generator(reusing),
    ):
        assert plain(source.prefetch(3).map(spoil).repeat(3)) == [[100], [101], [102]] * 3


def test_functions_run_without_gradients():
    weight = gw.tensor([2.0], requires_grad=True)
    for calls in (None, 2):
        assert plain(Dataset.range(1).map(lambda _: gw.is_grad_enabled(), calls)) == [False]
    assert not next(iter(Dataset.range(1).map(lambda _: weight))).requires_grad and gw.is_grad_enabled()


def test_padded_batch_takes_shapes_and_values():
    rows = Dataset.from_generator(lambda: [([1], ["a", "b"], 1.0), ([2, 3], ["c"], 2.0)])
    assert plain(rows.padded_batch(2)) == [([[1, 0], [2, 3]], [["a", "b"], ["c", ""]], [1.0, 2.0])]
    padded = rows.padded_batch(2, (3, [None], []), (-1, "?", 0))
    assert plain(padded) == [([[1, -1, -1], [2, 3, -1]], [["a", "b"], ["c", "?"]], [1.0, 2.0])]


def test_an_empty_line_is_padded_like_the_others():
    lines = Dataset.from_tensor_slices(["", "to be"])
    assert plain(lines.map(str.split).padded_batch(2)) == [[["", ""], ["to", "be"]]]
    (batch,) = lines.map(lambda line: [*map(len, line.split())]).padded_batch(2)
    assert batch.dtype is gw.int64 and batch.tolist() == [[0, 0], [2, 2]]


def test_a_list_of_tensors_is_sliced_as_their_stack():
    rows = [gw.tensor([1.0, 2.0], requires_grad=True), gw.tensor([3.0, 4.0])]
    assert plain(Dataset.from_tensor_slices((rows, [0, 1]))) == [([1, 2], 0), ([3, 4], 1)]


def test_zip_as_a_method_gets_a_warning():
    with pytest.warns(UserWarning, match=r"Dataset\.zip\(a, b\)"):
        Dataset.range(2).zip(Dataset.range(3))


def test_a_signature_converts_and_checks_a_generators_items():
    signature = gw.TensorSpec([None], gw.int32), {"name": str}
    make = lambda *items: Dataset.from_generator(lambda: items, output_signature=signature)  # noqa: E731
    ((numbers, rest),) = make([[], {"name": "a"}])
    assert numbers.dtype is gw.int32 and rest == {"name": "a"}
    for wrong in ([1.5], [2**40], [[1]], ["1"]):
        with pytest.raises(TypeError, match="output_signature"):
            list(make((wrong, {"name": "a"})))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Dataset.from_tensor_slices(([1, 2], [3])), ValueError, r"\(2,\), \(1,\)"),
        (lambda: Dataset.from_tensor_slices(3), ValueError, "first dimension"),
        (lambda: Dataset.from_tensor_slices([1, "2"]), TypeError, "holds a str"),
        (lambda: Dataset.from_tensor_slices([["a"], ["b", "c"]]), ValueError, "differ in length"),
        (lambda: Dataset.from_tensor_slices(np.array([2**63], np.uint64)), OverflowError, "int64"),
        (lambda: Dataset.from_generator(iter([])), TypeError, "must be a function"),
        (
            lambda: Dataset.from_generator(lambda used=(x for x in "a"): used).repeat(),
            RuntimeError,
            "used up",
        ),
        (lambda: Dataset.from_tensor_slices([gw.ones(1), gw.ones(2)]), ValueError, "same shape"),
        (lambda: type("Own", (Dataset,), {"__getitem__": abs}), TypeError, "gw.utils.data.Dataset"),
        (lambda: Dataset.range(300, output_type=gw.uint8), OverflowError, "uint8"),
        (lambda: Dataset.range(3).batch(0), ValueError, "at least 1"),
        (lambda: Dataset.range(3).shuffle(2.5), TypeError, "integer"),
        (lambda: Dataset.range(3).shard(2, 2), ValueError, "from 0 to 1"),
        (lambda: Dataset.range(3).map(lambda x: np.zeros(int(x))).batch(2), ValueError, "padded_batch"),
        (lambda: Dataset.range(2).map(lambda x: [1, 0.5][x]).batch(2), TypeError, "int64 and float32"),
        (lambda: Dataset.range(2).map(lambda x: {int(x): x}).batch(2), ValueError, "one structure"),
        (lambda: Dataset.from_tensors([1, 2]).padded_batch(1, [1]), ValueError, "can't pad"),
        (lambda: Dataset.from_tensors([1, 2]).padded_batch(1, None, 0.5), TypeError, "can't pad"),
        (lambda: Dataset.range(3).unbatch(), ValueError, "first dimension"),
        (lambda: Dataset.range(3).filter(lambda x: None), TypeError, "truth value"),
        (lambda: Dataset.range(3).flat_map(lambda x: [x]), TypeError, "must return a Dataset"),
        (lambda: Dataset.range(3).map(lambda x: next(iter([]))), RuntimeError, "StopIteration"),
        (lambda: len(Dataset.range(3).repeat()), TypeError, "endless"),
        (lambda: Dataset.list_files("no/such/*.txt"), FileNotFoundError, "No file matches"),
    ],
)
def test_mistakes_are_named(make, error, words):
    with pytest.raises(error, match=words):
        list(make())


def test_a_captured_function_refuses_to_read_a_dataset():
    with pytest.raises(gw.CaptureError, match="can't read a dataset"):
        gw.function(lambda: next(iter(Dataset.range(3))))()


@pytest.mark.parametrize("size", [1, 7, 100, 1000])
def test_shuffle_draws_from_its_buffer_in_one_order_on_every_path(size):
    def shuffled(source):
        return source.shuffle(size, seed=3)

    order = plain(shuffled(Dataset.range(100)))
    assert sorted(order) == list(range(100)) and all(x < place + size for place, x in enumerate(order))
    assert (order == sorted(order)) == (size == 1)
    assert plain(shuffled(Dataset.range(100)).batch(8).unbatch()) == order
    assert plain(shuffled(Dataset.from_generator(lambda: range(100)))) == order


def test_shuffle_makes_every_order_as_likely():
    for size, orders in ((3, 6), (2, 4)):
        counts = collections.Counter(
            map(tuple, plain(Dataset.range(3).shuffle(size, 0).repeat(1200).batch(3)))
        )
        assert len(counts) == orders and all(abs(each * orders / 1200 - 1) < 0.25 for each in counts.values())


def test_reshuffling():
    seeded, fixed = Dataset.range(30).shuffle(30, 1), Dataset.range(30).shuffle(30, None, False)
    passes = [plain(seeded.take(30)) for _ in range(2)] + plain(seeded.repeat(2).batch(30))
    assert len(set(map(tuple, passes))) == 4
    assert plain(fixed.take(20)) + plain(fixed.skip(20)) == plain(fixed) != list(range(30))
    unseeded, orders = Dataset.range(30).shuffle(30), []
    for seed in (0, 0, 1):
        gw.manual_seed(seed)
        orders.append(plain(unseeded))
    assert orders[0] == orders[1] != orders[2]


def test_a_huge_range_is_never_made():
    (batch,) = Dataset.range(10**15).skip(10**14).shuffle(10, 0).batch(4).take(1)
    assert all(0 <= x - 10**14 < 14 for x in batch.tolist())


def test_a_maps_draws_depend_on_no_thread_and_leave_the_models_alone():
    def draw(_):
        state = gw.get_rng_state()
        first = int(gw.randint(2**40, ()))
        gw.set_rng_state(state)
        assert int(gw.randint(2**40, ())) == first
        return first

    results = []
    for calls, count in ((None, 20), (4, 20), (4, 1)):
        gw.manual_seed(0)
        results.append((plain(Dataset.range(count).map(draw, calls).prefetch(2)), int(gw.randint(2**40, ()))))
    assert results[0] == results[1] and results[2][1] == results[0][1] and len(set(results[0][0])) == 20


def test_calls_and_inner_datasets_run_at_once():
    barrier = threading.Barrier(3, timeout=30)

    def meet(x):
        barrier.wait()
        return x

    assert plain(Dataset.range(9).map(meet, 3)) == list(range(9))
    inner = lambda x: Dataset.from_tensors(x).map(meet)  # noqa: E731
    assert plain(Dataset.range(3).interleave(inner, 3, num_parallel_calls=3)) == [0, 1, 2]


def fail_at_three(x):
    if int(x) == 3:
        raise ZeroDivisionError("three")
    return x


def outcomes(iterator):
    found = []
    while True:
        try:
            found.append(plain(next(iterator)))
        except StopIteration:
            return found
        except ZeroDivisionError as error:
            found.append(str(error))


@pytest.mark.parametrize("calls", [None, 3, AUTOTUNE])
def test_an_exception_arrives_in_its_place(calls):
    failing = Dataset.range(6).map(fail_at_three, calls)
    inside = Dataset.range(6).interleave(lambda x: Dataset.from_tensors(fail_at_three(x)), 2, 1, calls)
    for dataset in (failing, failing.prefetch(4), failing.map(lambda x: x, calls), inside):
        assert outcomes(iter(dataset)) == [0, 1, 2, "three", 4, 5]
    assert outcomes(iter(failing.enumerate()))[3:] == ["three", (4, 4), (5, 5)]
    assert [plain(failing.shard(2, index).ignore_errors()) for index in (0, 1)] == [[0, 2, 4], [1, 5]]
    with pytest.warns(UserWarning, match="ZeroDivisionError: three"):
        list(failing.ignore_errors(log_warning=True))


def test_leaving_a_loop_ends_its_threads_and_its_generator():
    closed = []

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    threaded = Dataset.from_generator(endless).map(fail_at_three, 2).map(lambda x: x, 2)
    barren = Dataset.counter().filter(lambda x: int(x) < 1).prefetch(1)
    nested = Dataset.range(4).interleave(lambda _: barren, 3, 1, 3)
    for dataset in (threaded, threaded.prefetch(2), barren, nested.prefetch(2)):
        for _ in dataset:
            assert pipeline_threads()
            break
        assert not pipeline_threads()
    with pytest.raises(ZeroDivisionError) as kept:
        list(threaded.prefetch(2))
    assert kept.value and not pipeline_threads() and closed == [True] * 3


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="this system can't signal a thread")
def test_ctrl_c_ends_a_wait_and_keeps_the_place():
    interrupted = threading.Event()

    def slow(x):
        if int(x) == 40 and not interrupted.is_set():
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert interrupted.wait(30)
        return x

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    dataset = Dataset.range(60).map(slow, 2).batch(3).prefetch(1)
    iterator, seen, before = iter(dataset), [], signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            for batch in iterator:
                seen += batch.tolist()
    finally:
        signal.signal(signal.SIGINT, before)
    assert not pipeline_threads() and seen == list(range(39))
    resumed = iter(dataset)
    resumed.load_state_dict(iterator.state_dict())
    assert plain(resumed) == plain(iterator) == [[x, x + 1, x + 2] for x in range(39, 60, 3)]


@pytest.mark.parametrize("name", ["", "deep/cache"])
def test_a_cache_keeps_only_a_whole_pass(name, tmp_path):
    calls = []

    def made(count=4):
        rows = Dataset.range(count).map(lambda x: calls.append(x) or Point(x, "ab"[int(x) % 2]))
        return rows.cache(name and tmp_path / name)

    dataset, expected = made(), [(0, "a"), (1, "b"), (2, "a"), (3, "b")]
    assert plain(dataset.take(2)) == expected[:2] and not [*tmp_path.glob("deep/*")]
    assert plain(dataset.repeat(2)) == expected * 2 and plain(dataset) == expected and len(calls) == 6
    if name:
        assert plain(made()) == expected and type(next(iter(made()))) is Point and len(calls) == 6
        with pytest.raises(ValueError, match="another pipeline"):
            list(made(5))
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        with pytest.raises(ValueError, match="damaged after 3"):
            list(made())


def test_list_files(tmp_path):
    paths = [str(tmp_path / f"{name}.txt") for name in "abcdefgh"]
    for path in paths:
        open(path, "w").close()
    assert list(Dataset.list_files(tmp_path / "*.txt", shuffle=False)) == paths
    shuffled = list(Dataset.list_files([tmp_path / "*.txt"], seed=0))
    assert shuffled != paths == sorted(shuffled)


def with_noise(x):
    return x, gw.randint(2**40, ())


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loader_gives_the_same_batches_with_workers(persistent):
    epochs = []
    for options in ({}, {"num_workers": 3, "persistent_workers": persistent}):
        gw.manual_seed(0)
        dataset = Dataset.range(22).shuffle(9, seed=0).shuffle(5).map(with_noise, 2).prefetch(2)
        loader = DataLoader(dataset, batch_size=4, **options)
        epochs.append([plain(loader) for _ in range(2)])
    assert epochs[0] == epochs[1] and epochs[0][0] != epochs[0][1] and len(loader) == len(epochs[0][0])
    assert sorted(x for batch in epochs[1][1] for x in batch[0]) == list(range(22))


def shuffling_and_sharding_itself():
    numbers, info = random.sample(range(20), 20), get_worker_info()
    for start in range(0, 20, 5):
        part = np.random.permutation(numbers[start : start + 5])
        yield from part[info.id :: info.num_workers] if info else part


def test_workers_give_each_of_a_random_generators_items_once():
    both = ChainDataset([Dataset.from_generator(shuffling_and_sharding_itself), Dataset.range(20, 25)])
    assert sorted(plain(DataLoader(both, batch_size=None, num_workers=2))) == list(range(25))


def test_a_loader_feeds_a_dataset():
    pairs = [(number, {"name": name}) for number, name in enumerate("abc")]
    dataset = Dataset.from_loader(DataLoader(pairs, batch_size=2))
    assert len(dataset) == 2 and plain(dataset.unbatch().repeat(2)) == pairs * 2
    shuffled = Dataset.from_loader(DataLoader(TensorDataset(gw.tensor([*range(9)])), None, shuffle=True))
    first, second = iter(shuffled), iter(shuffled)
    next(first)
    second.load_state_dict(first.state_dict())
    assert plain(first) == plain(second)
