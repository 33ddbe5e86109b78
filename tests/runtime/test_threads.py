import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradwell.compiler.language import parallel, scratch, tasks, thread_count
from gradwell.compiler.types import int64
from gradwell.runtime.kernel import Kernel, buffer_of
from gradwell.runtime.native import set_num_threads

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


@Kernel
def visit(n, cost, out):
    for i in tasks(n, cost=cost):
        out[i] = out[i] + thread_count()


@Kernel
def gather(table, indices, out):
    for i in parallel(len(out)):
        out[i] = table[indices[i]]


@Kernel
def triangles(size, out):
    shared = scratch(int64, len(out))
    for i in tasks(len(out), cost=100_000):
        own = scratch(int64, size + i)
        for k in range(i):
            own[k] = k + 1
        shared[i] = 0
        for k in range(i):
            shared[i] = shared[i] + own[k]
    for i in range(len(out)):
        out[i] = shared[i]


def test_each_iteration_runs_once(threads):
    generator = np.random.default_rng(0)
    for _ in range(300):
        n, cost = int(generator.integers(-1, 200)), int(10 ** generator.uniform(0, 12))
        out = np.zeros(200, "int64")
        visit(n, cost, buffer_of(out))
        assert (out == threads * (np.arange(200) < n)).all()


def test_a_float_sum_has_the_same_bits_with_any_number_of_threads(threads):
    @Kernel
    def total(x, out):
        result = 0.0
        for i in parallel(len(x)):
            result += x[i]
            out[1 + i % 3] += x[i]
        out[0] = result

    x, outs = np.random.default_rng(0).random(200_001, "float32"), np.zeros((2, 4), "float32")
    total(x, outs[0])
    set_num_threads(3)
    total(x, outs[1])
    assert outs[0].tobytes() == outs[1].tobytes()
    assert outs[0, 0] == pytest.approx(x.sum(dtype="float64"), rel=1e-5)


@pytest.mark.parametrize("place", [0, 150_000, 299_999])
def test_an_error_in_any_chunk_reaches_the_caller_and_the_pool_goes_on(threads, place):
    table, indices, out = np.arange(9) * 2, np.arange(300_000) % 9, np.zeros(300_000, "int64")
    wrong = indices.copy()
    wrong[place] = 9 + place
    with pytest.raises(IndexError, match=f"^index {9 + place} is out of bounds for dimension 0 with size 9$"):
        gather(table, wrong, out)
    gather(table, indices, out)
    assert (out == table[indices]).all()


@pytest.mark.parametrize("size", [2**50, 2**61, -1000])
def test_scratch_that_is_too_large_raises_and_the_next_call_works(threads, size):
    out = np.zeros(100, "int64")
    for _ in range(70):  # more failures than there are levels of scratch
        with pytest.raises(MemoryError, match="`triangles` couldn't allocate"):
            triangles(size, out)
    triangles(0, out)
    assert (out == np.arange(100).cumsum()).all()


def test_python_threads_may_call_at_once(threads):
    def work(number):
        table, indices, out = np.arange(9) * number, np.arange(100_000) % 9, np.zeros(100_000, "int64")
        for _ in range(10):
            gather(table, indices, out)
            assert (out == table[indices]).all()
            with pytest.raises(IndexError, match=f"index {100 + number} is"):
                gather(table, np.where(np.arange(100_000) == 90_000, 100 + number, indices), out)
            triangles(number, out[:100])
            assert (out[:100] == np.arange(100).cumsum()).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_a_thread_count_must_be_a_positive_integer(count):
    with pytest.raises(RuntimeError, match="positive integer"):
        set_num_threads(count)


@needs_fork
def test_a_child_works_whatever_other_threads_were_doing_at_the_fork(run_script, tmp_path):
    script = """
        from gradwell.runtime.kernel import Const

        @Kernel
        def put(value, out):
            out[0] = value

        def compiles(value):
            out = np.zeros(1)
            put(Const(value), out)
            return out[0] == value

        def keep_on(work):
            turn = 0
            while not done.is_set():
                turn += 1
                assert work(turn)

        set_num_threads(3)
        done = threading.Event()
        for work in (compiles, lambda _: counts_correctly()):
            threading.Thread(target=keep_on, args=(work,)).start()
        for turn in range(6):
            counts_correctly()
            if not (child := os.fork()):
                signal.alarm(60)
                works = counts_correctly() and compiles(-1 - turn)
                os._exit(0 if works and threading.active_count() == 3 else 1)
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run_script(script, GRADWELL_CACHE_DIR=str(tmp_path)) == ["0"] * 6


def test_the_interpreter_exits_cleanly_in_the_middle_of_a_kernel(run_script):
    script = """
        import atexit

        @users
        def endless(state):
            for i in parallel(1 << 20):
                state[0] = 1
                while state[1] == 0:
                    pass

        set_num_threads(3)
        atexit.register(lambda: print(counts_correctly()))
        state = np.zeros(2, "int64")
        threading.Thread(target=endless, args=(state,), daemon=True).start()
        while not state[0]:
            time.sleep(0.01)
    """
    assert run_script(script) == ["True"]


def test_a_thread_that_works_alone_starts_no_worker_and_binds_no_other_thread(run_script):
    printed = run_script(
        """
        from gradwell.runtime.native import work_alone
        set_num_threads(2)
        loner = threading.Thread(target=lambda: print(work_alone() or counts_correctly()))
        loner.start()
        loner.join()
        print(threading.active_count(), counts_correctly(), threading.active_count())
        """
    )
    assert printed == ["True", "1", "True", "2"]
