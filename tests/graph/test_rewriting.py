"""With Python conditions, a rewritten function does exactly what the original does."""

import contextlib
import functools
import random
import traceback

import numpy as np
import pytest

import gradwell as gw
from gradwell.graph.rewriting import converted

TOTAL = 0


def jumps_through_finally(n):
    log = []
    for i in range(4):
        try:
            if i == n:
                continue
            if i > n + 1:
                break
            log.append(1 // i)
        except ZeroDivisionError as error:
            log.append(str(error))
        else:
            log.append("else")
        finally:
            log.append("finally")
            if n == 3:
                return log  # noqa: B012
    else:
        log.append("ran out")
    return log


def scoping(n, step=2, *, scale=3):
    global TOTAL
    TOTAL, count = 0, 0

    def bump():
        nonlocal count
        if n:
            count += step

    while (left := n - count) > 0:
        bump()
        TOTAL += scale
    late = [lambda: i for i in range(n)]  # noqa: B023
    return count, left, TOTAL, [each() for each in late], bump.__qualname__


def unbound(n):
    if n > 0:
        value: int = n
    if n > 2:
        del value
    return value


def operators(n):
    seen = []

    def note(value):
        seen.append(value)
        return value

    return note(n) and note([]) or note("x"), 0 < note(n) < note(3), not n, n is None, seen  # noqa: RUF021


def matching(n):
    with contextlib.suppress(KeyError):
        match [n] * n:
            case []:
                return {}[n]
            case [first, *rest] if rest:
                return first, rest
    return type("Made", (), {}).__module__


def factorial(n):
    return n * factorial(n - 1) if n else sum(each for each in range(3) if each)


class Base:
    def __init__(self, n):
        self.n = n if n else -1

    def __call__(self):
        return self.n


class Derived(Base):
    __hidden = 10

    def __call__(self):
        if self.n > 0:
            __local = super().__call__()
            return __local + self.__hidden
        return Derived.__name__


def objects(n):
    return Derived(n)(), functools.partial(factorial, n)()


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    "function", [jumps_through_finally, scoping, unbound, operators, matching, factorial, objects]
)
def test_python_conditions_mean_what_they_did(function):
    names = set(globals())
    assert converted(function).__code__ is not function.__code__
    for n in range(4):
        assert outcome(converted(function), n) == outcome(function, n)
    assert set(globals()) == names


def random_block(rng, depth, in_loop, with_finally=True):
    lines = []
    for _ in range(rng.randint(1, 3)):
        test = f"(a + {rng.randrange(5)}) % {rng.randint(2, 3)}"
        heads = [(f"if {test}:", "else:"), ("for i in range(3):", "else:"), ("try:", "finally:")]
        if depth and rng.random() < 0.6:
            first, second = rng.choice(heads if with_finally else heads[:2])
            for head, looping in ((first, in_loop or "for" in first), (second, in_loop)):
                lines += [
                    head,
                    *("    " + line for line in random_block(rng, depth - 1, looping, with_finally)),
                ]
        else:
            jump = rng.choice(["return a", *["break", "continue"] * in_loop])
            lines.append(rng.choice(["a = a * 3 + 1", "b = a", "a += b", f"if {test}: {jump}"]))
    return lines


def test_random_programs_mean_what_they_did(tmp_path):
    for seed in range(60):
        text = "\n    ".join(["def f(a):", *random_block(random.Random(seed), 3, False), "return -a\n"])
        (path := tmp_path / f"program{seed}.py").write_text(text)
        exec(compile(text, str(path), "exec"), namespace := {})
        function = namespace["f"]
        assert converted(function) is not function
        assert [outcome(converted(function), a) for a in range(6)] == [outcome(function, a) for a in range(6)]


def test_a_traceback_shows_the_users_line_and_name():
    def divide(n):
        for _ in range(1):
            if n == 0:
                return 1 / n

    with pytest.raises(ZeroDivisionError) as caught:
        converted(divide)(0)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "divide", "return 1 / n")


def test_what_cannot_be_rewritten_is_left_alone():
    def generator():
        yield 1

    @gw.kernel
    def fill(out):
        out[0] = 1

    for callee in (generator, fill, eval("lambda: 1"), np.stack, np.ones, gw.relu, functools.reduce):
        assert converted(callee) is callee
