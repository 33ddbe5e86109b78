import io
import itertools
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import gradwell as gw
from gradwell.data import Dataset
from tests.data import chains
from tests.data.chains import plain
from tests.data.stored_pipeline import STORED, STORED_AFTER, every_stage
from tests.data.test_pipelines import Point, fail_at_three, outcomes


def through_a_file(state):
    gw.save(state, file := io.BytesIO())
    return gw.load(io.BytesIO(file.getvalue()))


def resumed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(through_a_file(state))
    return iterator


def test_stopping_at_random_points_gives_the_uninterrupted_sequence(sweep):
    for seed in range(500 if sweep else 80):
        generator = np.random.default_rng(seed)
        chain = chains.random_chain(generator, shuffles=True)

        def built(manual_seed, chain=chain):
            gw.manual_seed(manual_seed)
            return chains.build(chains.Gradwell(), chain)

        whole = built(0)
        expected = [plain(whole) for _ in range(3)]
        dataset = built(0)
        assert plain(dataset) == expected[0], chain
        iterator, seen = iter(dataset), []
        for other in (1, 2, 3):  # each stands for a new process, with other random numbers
            seen += plain(itertools.islice(iterator, generator.integers(len(expected[1]) // 2 + 2)))
            if generator.integers(4) == 0:
                iterator.close()
            state, random_state = iterator.state_dict(), gw.get_rng_state()
            iterator = resumed(dataset := built(other), state)
            gw.set_rng_state(random_state)
        assert seen + plain(iterator) == expected[1], chain
        assert plain(dataset) == expected[2], chain


def test_resuming_computes_nothing_twice():
    calls = []

    def made(threads):
        rows = Dataset.range(200).map(lambda x: calls.append(int(x)) or Point(x, b"\0"), threads)
        return rows.shuffle(20, 0).batch(4).prefetch(threads or 0)

    iterator = iter(made(3))
    seen = list(itertools.islice(iterator, 20))
    seen += resumed(made(None), iterator.state_dict())
    assert sorted(calls) == sorted(x for batch in seen for x in batch.x.tolist()) == list(range(200))


def test_a_state_shares_no_memory_and_serves_twice():
    iterator = iter(Dataset.range(8).map(lambda x: x).shuffle(4).prefetch(2))
    next(iterator)
    state, rests = iterator.state_dict(), []
    for _ in range(3):
        rests.append(plain(rest := list(iterator)))
        for each in rest:
            each.numpy()[...] = -1
        iterator.load_state_dict(state)
    assert rests[0] == rests[1] == rests[2] and len(rests[0]) == 7


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("finish", [lambda rows: rows.prefetch(3), lambda rows: rows.cache()])
def test_an_exception_keeps_its_place_in_a_state(finish, closes):
    expected = [0, 1, 2, "three", 4, 5]
    for stop in range(7):
        first, second = (finish(Dataset.range(6).map(fail_at_three, 2)) for _ in range(2))
        iterator = iter(first)
        for place in range(stop):
            with pytest.raises(ZeroDivisionError) if place == 3 else nullcontext():
                next(iterator)
        if closes:
            iterator.close()
        assert outcomes(resumed(second, iterator.state_dict())) == expected[stop:]


def test_a_state_from_another_pipeline_is_refused():
    def made(values=(1, 2, 3), seed=0, function=abs, size=2):
        return Dataset.from_tensor_slices([*values]).shuffle(3, seed).map(function).batch(size)

    state = iter(made()).state_dict()
    for other in (made((1, 2, 4)), made(seed=1), made(function=int), made(size=3), made().take(1)):
        with pytest.raises(ValueError, match=r"another pipeline\. There, step \d is .* Here, it is "):
            resumed(other, state)
    without_seed = {key: value for key, value in state.items() if key != "seed"}
    for wrong, words in (({}, "isn't what"), ({**state, "version": 2}, "Upgrade"), (without_seed, "damaged")):
        with pytest.raises(ValueError, match=words):
            resumed(made(), wrong)


def test_a_generator_that_has_become_shorter_is_refused():
    items = [1, 2, 3]
    dataset = Dataset.from_generator(lambda: items)
    iterator = iter(dataset)
    assert plain(itertools.islice(iterator, 2)) == [1, 2]
    del items[1:]
    with pytest.raises(ValueError, match="now ends after 1"):
        resumed(dataset, iterator.state_dict())


def test_a_stored_state_of_version_1_resumes(tmp_path):
    """The file and the values beside it must never be written again."""
    stored = gw.load(STORED)
    dataset = every_stage(tmp_path)
    iterator = iter(dataset)
    iterator.load_state_dict(stored["state"])
    assert stored["state"]["version"] == 1 and len(stored["rest"]) == 12 - STORED_AFTER
    assert plain(iterator) == stored["rest"]


def test_a_new_process_resumes_and_can_exit_midway(tmp_path):
    iterator = iter(every_stage(tmp_path))
    next(iterator)
    gw.save(iterator.state_dict(), tmp_path / "state")
    code = f"""if True:
        import sys, pathlib, gradwell as gw
        from tests.data.chains import plain
        from tests.data.stored_pipeline import every_stage
        iterator = iter(every_stage(pathlib.Path({str(tmp_path)!r})))
        iterator.load_state_dict(gw.load({str(tmp_path / "state")!r}))
        print(plain(next(iterator) for _ in range(9)))
    """
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.decode().strip() == str(plain(itertools.islice(iterator, 9)))
