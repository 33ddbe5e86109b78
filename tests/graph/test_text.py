"""Text that shows a graph's values: f-strings in `gw.print` and in errors, and what is refused."""

import dataclasses
import types

import pytest

import gradwell as gw


@dataclasses.dataclass
class Scores:
    total: gw.Tensor


def test_gw_print_shows_each_calls_values_in_f_strings_and_dataclasses(capsys):
    def run(x, n):
        for i in range(n):
            gw.print(f"step {i:>2}: {x.sum():.2f} {x!r} {'a'!r}", Scores(x.sum()), sep="|")

    captured = gw.function(run)
    for arguments in [(gw.ones(2), gw.tensor(2)), (gw.zeros(2), gw.tensor(1))]:
        run(*arguments)
        expected = capsys.readouterr().out
        captured(*arguments)
        assert capsys.readouterr().out == expected
    assert captured.capture_count == 1


def test_another_objects_print_gets_a_plain_string():
    console = types.SimpleNamespace(print=len)
    assert gw.function(lambda x: console.print(f"{x.ndim:4}"))(gw.ones(2)) == 4


def asserts(x):
    assert x.sum() < 1, f"the sum is {x.sum():.1f} of {x}"


def raises_text(x):
    if x.sum() >= 1:
        y = x * 2
        raise ValueError(f"{y.max()} in {x.shape[0]} rows")


def raises_a_tensor(x):
    if x.sum() >= 1:
        raise KeyError("large", x + 1)


def asserts_a_size(x):
    assert len(x) < 2, f"{len(x)} rows in {x.shape}"


@pytest.mark.parametrize("run", [asserts, raises_text, raises_a_tensor, asserts_a_size])
def test_an_error_shows_the_values_of_the_call_that_raised_it(run):
    captured = gw.function(run, [gw.TensorSpec(("n",))])
    captured(gw.zeros(1))
    for x in gw.ones(2), gw.full((3,), 5.0):
        with pytest.raises(Exception) as expected:
            run(x)
        with pytest.raises(expected.type) as found:
            captured(x)
        assert str(found.value).partition("\n")[0] == str(expected.value).partition("\n")[0]
        assert __file__ in found.value.__notes__[0]
    assert captured.capture_count == 1


@pytest.mark.parametrize("run", [str, lambda x: gw.print("x is " + repr(x))])
def test_text_made_at_capture_cannot_outlast_it(run):
    with pytest.raises(gw.CaptureError, match="when it had no values"):
        gw.function(lambda x: run(x))(gw.ones(2))


def test_text_made_of_a_named_size_is_true():
    captured = gw.function(lambda x: (f"{len(x) * 5}", str(len(x))), [gw.TensorSpec(("n",))])
    assert [captured(gw.ones(n)) for n in (1, 3)] == [("5", "1"), ("15", "3")]
