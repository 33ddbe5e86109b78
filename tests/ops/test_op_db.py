"""Every operation that Gradwell has, on the samples of PyTorch's own operator database.

A sample must agree in value and gradient. Only in another dtype than float32, or in an uncounted entry,
may it raise NotImplementedError instead. The suite takes a few float32 samples of each entry; `--sweep` takes
every sample in every dtype, or with `--float32` in that alone, and ends with a count of those that agree.
"""

import random
import types
import warnings
from collections import Counter
from functools import reduce

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

import gradwell as gw
from tests.op_db_summary import is_counted
from tests.ops.factorisations import reconstructing
from tests.ops.table import ALL
from tests.oracle import assert_matches, to_numpy

# Their values are random or uninitialised, so only shapes and dtypes are compared.
UNPREDICTABLE = (
    "empty", "new_empty", "rand", "normal", "uniform", "bernoulli", "multinomial", "exponential",
    "cauchy", "geometric", "log_normal", "nn.functional.dropout",
    "nn.functional.alpha_dropout", "nn.functional.feature_alpha_dropout",
)  # fmt: skip


def find(module, name):
    """The function of this name, or else the method or property."""
    if (
        name.startswith("__")
        or not hasattr(torch, name.split(".")[0])
        or not callable(find_path(torch, name))
    ):
        member = getattr(module.Tensor, name, None)
        return member if member is None or callable(member) else member.__get__
    return find_path(module, name)


def find_path(module, name):
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def counterpart(info):
    """Gradwell's version of an entry's callable. Some entries wrap the operation in a lambda."""
    wrapped = info.op
    if isinstance(wrapped, types.FunctionType) and wrapped.__module__.startswith("torch.testing"):
        replaced = {
            "torch": gw,
            "wrapper_set_seed": lambda op, *arguments, **keywords: op(*arguments, **keywords),
        }
        scope = {**wrapped.__globals__, **replaced}
        twin = types.FunctionType(wrapped.__code__, scope, None, wrapped.__defaults__, wrapped.__closure__)
        twin.__kwdefaults__ = wrapped.__kwdefaults__
        return twin
    return find(gw, info.name)


def supported_dtypes(info):
    return [name for name in ALL if getattr(torch, name) in info.supported_dtypes("cpu")]


def usual_dtype(info):
    supported = supported_dtypes(info)
    return "float32" if "float32" in supported else supported[-1]


def is_present(info):
    """A sampler such as `uniform` exists only as the method `uniform_`."""
    name = info.name if find(torch, info.name) or not info.inplace_variant else info.name + "_"
    return callable(find(gw, name) or getattr(gw.Tensor, name, None))


ENTRIES = [info for info in op_db if supported_dtypes(info) and is_present(info)]


class Foreign(Exception):
    """A sample holds a dtype, a layout or a number that Gradwell has no counterpart for."""


def convert(value, leaves):
    if isinstance(value, torch.Tensor):
        convert(value.dtype, leaves), convert(value.layout, leaves)
        if value.is_meta:
            return gw.empty(value.shape, dtype=convert(value.dtype, leaves), device="meta")
        memory = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).numpy().copy()
        tensor = gw.from_numpy(memory).as_strided(value.shape, value.stride(), value.storage_offset())
        if value.requires_grad:
            leaves.append((tensor.requires_grad_(), value))
        return tensor
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        if value is not torch.strided and not hasattr(gw, str(value).removeprefix("torch.")):
            raise Foreign
        return getattr(gw, str(value).removeprefix("torch."), value)
    if isinstance(value, torch.nn.PairwiseDistance):
        return gw.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if isinstance(value, torch.device):
        return gw.device(str(value))
    if isinstance(value, torch.Size):
        return gw.Size(value)
    if isinstance(value, tuple | list):
        return type(value)(convert(item, leaves) for item in value)
    if isinstance(value, dict):
        return {key: convert(item, leaves) for key, item in value.items()}
    return value


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def gradients(module, results, chosen, inputs, like):
    """The gradients of a fixed random weighting of the chosen results."""
    generator, outputs = np.random.default_rng(0), [listed(results)[position] for position in chosen]
    weights = [np.asarray(generator.uniform(-1, 1, tuple(each.shape)), like) for each in outputs]
    seeds = [module.from_numpy(weight).to(each.dtype) for weight, each in zip(weights, outputs)]
    return module.autograd.grad(outputs, inputs, seeds, materialize_grads=True)


def in_float64(info, sample):
    def widened(value):
        return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value

    first, rest, keywords = tree_map(widened, (sample.input, sample.args, sample.kwargs))
    return info.op(first, *rest, **keywords)


def check_gradients(info, sample, actual, expected, leaves):
    chosen = [at for at, each in enumerate(listed(expected)) if getattr(each, "requires_grad", False)]
    if not chosen or not leaves:
        return
    (ours, theirs), like = zip(*leaves), to_numpy(leaves[0][1]).dtype
    found = gradients(gw, actual, chosen, ours, like)
    try:
        assert_matches(found, gradients(torch, expected, chosen, theirs, like))
    except AssertionError:  # the rounding error may be PyTorch's, so let its float64 run decide
        assert_matches(found, gradients(torch, in_float64(info, sample), chosen, theirs, like))


def check_order(name, sample, actual, expected):
    """Equal elements may come in any order, so indices are right if they pick the same values, once each."""
    indices = [torch.from_numpy(to_numpy(listed(actual)[-1])), listed(expected)[-1]]
    position = 1 if name == "topk" else 0
    dim = sample.kwargs.get("dim", sample.args[position] if len(sample.args) > position else -1)
    assert_matches(listed(actual)[:-1], listed(expected)[:-1])
    assert torch.equal(*(sample.input.gather(dim, each) for each in indices))
    assert not indices[0].ndim or indices[0].sort(dim).values.diff(dim=dim).all()


def check_choice(sample, actual, expected):
    """Any of several equal elements may be the one whose index is given."""
    position = 1 if sample.args and type(expected).__name__ == "kthvalue" else 0
    dim = sample.args[position] if len(sample.args) > position else -1
    assert_matches(actual.values, expected.values)
    indices = torch.from_numpy(to_numpy(actual.indices))
    assert indices.shape == expected.indices.shape
    picked = sample.input.gather(
        dim, indices if indices.ndim == sample.input.ndim else indices.unsqueeze(dim)
    )
    assert torch.equal(picked.view_as(expected.values), expected.values)


def check_sample(info, sample):
    info, ours = reconstructing(info, counterpart(info))
    if info.name.endswith("multi_head_attention_forward"):  # without its dropout, values can be compared
        sample.args = (*sample.args[:9], 0.0, *sample.args[10:])
    leaves = []
    arguments, keywords = convert(([sample.input, *sample.args], sample.kwargs), leaves)
    expected = info.op(sample.input, *sample.args, **sample.kwargs)
    convert([each.dtype for each in listed(expected) if isinstance(each, torch.Tensor)], [])
    actual = ours(*arguments, **keywords)
    if "fractional_max_pool" in info.name and sample.kwargs.get("_random_samples") is None:
        assert [tuple(each.shape) for each in listed(actual)] == [
            tuple(each.shape) for each in listed(expected)
        ]
    elif info.name.endswith("rrelu") and sample.kwargs.get("training"):
        assert_matches(actual.relu(), expected.relu())  # the other slopes are random
    elif info.name.startswith(UNPREDICTABLE) or sample.kwargs.get("dropout_p"):
        assert (actual.shape, actual.dtype) == convert((expected.shape, expected.dtype), [])
    elif (
        info.name in ("sort", "argsort", "topk")
        and not sample.input.is_floating_point()
        and not sample.kwargs.get("stable")
    ):
        check_order(info.name, sample, actual, expected)
    elif info.name in ("kthvalue", "mode") and not sample.input.is_floating_point():
        check_choice(sample, actual, expected)
    elif info.name == "cov" and sample.kwargs.get("aweights") is not None:
        # PyTorch's divisor cancels in float32, so its own float64 run is the judge.
        assert_matches(actual, in_float64(info, sample).to(expected.dtype))
        check_gradients(info, sample, actual, expected, leaves)
    elif info.name == "as_strided_scatter":  # whose gradient in PyTorch fails PyTorch's own gradcheck
        assert_matches(actual, expected)
    elif info.name.endswith("polygamma") and sample.args == (1,) and not sample.input.is_floating_point():
        # At these poles PyTorch gives one over its rounding error.
        assert_matches(actual, expected.masked_fill(sample.input <= 0, torch.inf))
    else:
        assert_matches(actual, expected)
        check_gradients(info, sample, actual, expected, leaves)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("info", ENTRIES, ids=lambda info: info.full_name)
@pytest.mark.filterwarnings("ignore")
def test_samples_agree_or_are_refused(info, sweep, record_property, pytestconfig):
    takes_all = sweep and not pytestconfig.getoption("--float32")
    agreed, refused = Counter(), Counter()
    record_property("op_db entry", info.full_name)
    for name in supported_dtypes(info) if takes_all else [usual_dtype(info)]:
        dtype = getattr(torch, name)
        torch.manual_seed(0)
        samples = list(
            info.sample_inputs("cpu", dtype, requires_grad=info.supports_autograd and dtype.is_floating_point)
        )
        for sample in samples if sweep else random.Random(0).sample(samples, min(len(samples), 4)):
            try:
                check_sample(info, sample)
                agreed[name] += 1
            except (Foreign, NotImplementedError):
                refused[name] += 1
            except Exception as error:
                error.add_note(f"{name}: {sample.summary()}")
                raise
    record_property("samples", (agreed[usual_dtype(info)], refused[usual_dtype(info)]))
    assert agreed + refused
    assert not (refused["float32"] and is_counted(info.name)), (
        "The manual says that none of these is refused."
    )


@pytest.mark.parametrize(
    "info", [info for info in ENTRIES if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_bad_samples_raise_pytorchs_exception(info):
    with warnings.catch_warnings(action="ignore"):
        cases = list(info.error_inputs("cpu"))
    for case in cases:
        sample = case.sample_input
        if "out" in sample.kwargs:
            continue  # these are about how `out=` may overlap the operands, which Gradwell allows
        if getattr(sample.input, "ndim", 0) > 64:
            continue  # PyTorch's limit on dimensions, which Gradwell doesn't have
        if case.error_type is Exception:
            continue  # these are Python numbers where PyTorch insists on a tensor, which Gradwell takes
        try:
            arguments, keywords = convert(([sample.input, *sample.args], sample.kwargs), [])
        except Foreign:
            continue
        try:
            with pytest.raises((case.error_type, NotImplementedError)):
                counterpart(info)(*arguments, **keywords)
        except BaseException as error:
            error.add_note(f"{sample.summary()} should raise {case.error_type.__name__}: {case.error_regex}")
            raise


@pytest.mark.sampled(8)
@pytest.mark.parametrize(
    "info",
    [info for info in ENTRIES if info.supports_out and not info.name.startswith((*UNPREDICTABLE, "nn."))],
    ids=lambda info: info.full_name,
)
@pytest.mark.filterwarnings("ignore")
def test_out_receives_the_result(info):
    torch.manual_seed(0)
    sample = next(iter(info.sample_inputs("cpu", getattr(torch, usual_dtype(info)))))
    try:
        arguments, keywords = convert(([sample.input, *sample.args], sample.kwargs), [])
        expected = counterpart(info)(*arguments, **keywords)
    except (Foreign, NotImplementedError):
        pytest.skip("the sample is refused without `out` too")
    if not all(isinstance(each, gw.Tensor) for each in listed(expected)):
        pytest.skip("a result is no tensor, so it has no `out`")
    targets = [each.new_empty(0) for each in listed(expected)]
    out = targets[0] if isinstance(expected, gw.Tensor) else tuple(targets)
    counterpart(info)(*arguments, **keywords, out=out)
    for target, result in zip(targets, listed(expected)):
        np.testing.assert_array_equal(to_numpy(target), to_numpy(result), strict=True)
