import copy
import gc
import pickle
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest
import torch

import gradwell as gw
from tests.ops.table import ALL
from tests.oracle import assert_matches


@pytest.mark.parametrize(
    "data",
    [3, 2.5, True, [], [[]], [1, 2.5], [[True], [False]], [True, 2], (1, 2), range(3), np.uint8(3),
     np.arange(3, dtype=np.int16), np.arange(4.0)[::2], [np.float64(1), 2], [np.ones(2, np.float32)] * 2],
    ids=repr,
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_tensor_infers_dtype_and_shape_as_pytorch_does(data):
    assert_matches(gw.tensor(data), torch.tensor(data))


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda m: m.tensor([[1, 2], [3]]), ValueError),
        (lambda m: m.tensor([m.ones(2), m.ones(2)]), ValueError),
        (lambda m: m.tensor(["1"]), ValueError),
        (lambda m: m.tensor([2**70]), ValueError),
        (lambda m: m.ones(3, requires_grad=True).backward(np.ones(3)), TypeError),
        (lambda m: m.nn.MSELoss(m.ones(2), m.ones(2)), RuntimeError),
        (lambda m: m.nn.functional.one_hot(m.tensor([1, 5]), 3), RuntimeError),
        (lambda m: m.tensor("text"), TypeError),
        (lambda m: m.tensor(None), RuntimeError),
        (lambda m: m.tensor([300], dtype=m.uint8), RuntimeError),
        (lambda m: m.tensor([1], requires_grad=True), RuntimeError),
        (lambda m: m.zeros(-1), RuntimeError),
        (lambda m: m.zeros(2.5), TypeError),
        (lambda m: m.zeros(2, dtype="float32"), TypeError),
        (lambda m: m.zeros(2, device="nowhere"), RuntimeError),
        (lambda m: m.zeros(2**40, 2**40), RuntimeError),
        (lambda m: m.empty(2**55), RuntimeError),
        (lambda m: m.full((2,), 300, dtype=m.int8), RuntimeError),
        (lambda m: m.zeros(2, 3).size(2), IndexError),
        (lambda m: m.zeros(2, 3).t().view(6), RuntimeError),
        (lambda m: m.zeros(2, 3).reshape(4, -1), RuntimeError),
        (lambda m: m.zeros(2) + m.zeros(3), RuntimeError),
        (lambda m: m.zeros(2) + "text", TypeError),
        (lambda m: m.zeros(2) + m.zeros(2, device="meta"), RuntimeError),
        (lambda m: m.zeros(2, dtype=m.int64).add_(0.5), RuntimeError),
        (lambda m: m.zeros(1).expand(3).add_(1), RuntimeError),
        (lambda m: m.ones(2, dtype=m.int64) // 0, RuntimeError),
        (lambda m: m.reshape([1, 2], (2,)), TypeError),
        (lambda m: m.flatten(np.zeros(2)), TypeError),
        (lambda m: m.zeros(2).to(m.float64, m.int32), TypeError),
        (lambda m: m.zeros(2).add(1, alpha=m.ones((), requires_grad=True)), TypeError),
        (lambda m: m.zeros(2).item(), RuntimeError),
        (lambda m: bool(m.zeros(2)), RuntimeError),
        (lambda m: float(m.zeros(2)), ValueError),
        (lambda m: [1][m.zeros(())], TypeError),
        (lambda m: len(m.zeros(())), TypeError),
        (lambda m: m.zeros(2, requires_grad=True).numpy(), RuntimeError),
        (lambda m: m.from_numpy(np.arange(3)[::-1]), ValueError),
        (lambda m: m.from_numpy(np.array(["a"])), TypeError),
    ],
)
def test_bad_input_raises_pytorchs_exception(make, error):
    for module in (torch, gw):
        with pytest.raises(error):
            make(module)


def test_errors_show_the_offending_values():
    with pytest.raises(
        RuntimeError, match=r"cannot multiply \(32, 784\) by \(128, 10\): the inner sizes 784 and 128"
    ):
        gw.zeros(32, 784) @ gw.zeros(128, 10)
    with pytest.raises(RuntimeError, match=r"add: cannot broadcast \(2, 3\) with \(4,\)"):
        gw.zeros(2, 3) + gw.zeros(4)


def test_promotion_is_pytorchs_for_every_pair():
    def operands(m):
        return [
            True,
            1,
            1.5,
            *(m.empty(shape, dtype=getattr(m, name)) for name in ALL for shape in ((), (2,))),
        ]

    for a, torch_a in zip(operands(gw), operands(torch)):
        for b, torch_b in zip(operands(gw), operands(torch)):
            assert f"torch.{gw.result_type(a, b).name}" == str(torch.result_type(torch_a, torch_b))


def test_numpy_and_dlpack_share_memory_both_ways():
    array = np.zeros((3, 4), np.float32)
    tensor = gw.from_numpy(array.T)
    tensor.select(0, 1).fill_(7)
    assert array[:, 1].tolist() == [7, 7, 7]
    for shared in (
        tensor.numpy(),
        np.asarray(tensor),
        np.from_dlpack(tensor),
        torch.from_dlpack(tensor).numpy(),
    ):
        assert np.shares_memory(shared, array) and shared.strides == array.T.strides
    theirs = torch.zeros(2)
    gw.from_dlpack(theirs).add_(1)
    assert theirs.tolist() == [1, 1]


def test_an_array_keeps_its_tensors_memory_alive():
    array = gw.full((1000,), 3.0).numpy()
    others = [gw.zeros(1000) for _ in range(10)]
    assert (array == 3).all() and len(others) == 10


def test_read_only_memory_is_never_written():
    tensor = gw.from_numpy(np.frombuffer(bytes(16), np.float32))
    for alias in (tensor, tensor.data, tensor.view(2, 2)):
        with pytest.raises(RuntimeError, match="read-only"):
            alias.add_(1)
    assert not tensor.numpy().flags.writeable and (tensor + 1).tolist() == [1] * 4


def test_arrays_and_numpy_numbers_are_operands():
    x = gw.ones(2)
    assert (x * np.float32(2)).tolist() == (np.float64(2) * x).tolist() == [2, 2]
    assert (x + np.array([1.0, 2.0])).tolist() == [2, 3]
    total = np.zeros(2)
    with pytest.raises(TypeError):
        total += x
    assert isinstance(np.exp(x), gw.Tensor)
    with warnings.catch_warnings(action="error"):
        assert gw.full((1,), np.float32(3)).item() == 3
    assert (x == None) is False  # noqa: E711


def test_a_one_element_tensor_is_an_index_a_number_and_a_format_argument():
    assert "abc"[gw.tensor(1)] == "b" and list(range(gw.tensor([2]))) == [0, 1]
    assert (int(gw.tensor(2.7)), float(gw.tensor([[3]]))) == (2, 3.0)
    assert f"{gw.tensor(0.125):.2f} {gw.tensor([0.5]):.1f} {gw.tensor(4)}" == "0.12 0.5 4"


def test_a_tensor_takes_attributes_and_weak_references_and_is_a_key():
    tensor = gw.zeros(2)
    tensor.label = "weights"
    reference = weakref.ref(tensor)
    assert reference().label == "weights" and {tensor: 1}[tensor] == 1
    del tensor
    assert reference() is None


def test_data_can_change_shape_dtype_and_device():
    tensor = gw.zeros(2, requires_grad=True)
    tensor.data = gw.ones(3, 1, dtype=gw.float64)
    assert (tensor.shape, tensor.dtype, tensor.requires_grad, tensor.tolist()) == (
        (3, 1),
        gw.float64,
        True,
        [[1]] * 3,
    )
    tensor.data = gw.empty(5, device="meta")
    assert tensor.is_meta


def test_storage_and_pointers():
    tensor = gw.zeros(4, 4)
    row = tensor.select(0, 2)
    assert (
        tensor.data_ptr() % 64 == 0 and row.data_ptr() == tensor.data_ptr() + 32 and row.storage_offset() == 8
    )
    assert row.untyped_storage().data_ptr() == tensor.data_ptr() and row.untyped_storage().nbytes() == 64


def test_legacy_constructors():
    for make in (
        lambda m: m.Tensor([1, 2]),
        lambda m: m.Tensor(2, 3).zero_(),
        lambda m: m.Tensor(),
        lambda m: m.Tensor(np.ones(2, np.uint16)),
        lambda m: m.as_tensor(np.ones(2, np.float16), dtype=m.float32),
        lambda m: m.tensor([[m.ones(1, 1), 2], list(m.ones(2, 1))]),
        lambda m: m.Tensor(3).zero_(),
        lambda m: m.LongTensor(np.int64(2)).zero_(),
        lambda m: m.LongTensor([[1.5]]),
        lambda m: m.DoubleTensor(m.Size([2])).fill_(1),
        lambda m: m.FloatTensor(np.ones(2)),
        lambda m: m.ones(2).type(m.ByteTensor),
        lambda m: m.ones(2).type("torch.IntTensor").new([4]),
    ):
        assert_matches(make(gw), make(torch))
    assert isinstance(gw.ones(1), gw.FloatTensor) and not isinstance(gw.ones(1), gw.LongTensor)


def test_factories_obey_the_default_device_and_dtype():
    with gw.device("meta"):
        huge = gw.zeros(10**6, 10**6)
        assert (
            (huge @ huge).shape == huge.shape and gw.tensor([1]).is_meta and gw.ones(1, device="cpu").is_cpu
        )
    with pytest.raises(RuntimeError, match="meta"):
        huge.to("cpu")
    assert (gw.tensor([1]) / 2).dtype is gw.float32
    gw.set_default_dtype(gw.float64)
    try:
        assert {gw.ones(1).dtype, gw.tensor(0.5).dtype, (gw.tensor([1]) / 2).dtype} == {gw.float64}
    finally:
        gw.set_default_dtype(gw.float32)


def test_overlapping_operands_are_read_before_anything_is_written():
    m = gw.tensor([[0.0, 1.0], [2.0, 3.0]])
    m += m.T
    assert m.tolist() == [[0, 3], [3, 6]]
    x = gw.tensor(list(range(100)))
    x.narrow(0, 1, 99).copy_(x.narrow(0, 0, 99))
    assert x.tolist() == [0, *range(99)]


def test_out_receives_the_result():
    out = gw.empty(0)
    assert gw.add(gw.ones(2), 1, out=out) is out and out.tolist() == [2, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.tensor(1.5),
        lambda m: m.tensor([[1.0, -20.0], [300.0, float("nan")]]),
        lambda m: m.tensor([0.25, 1e-7]),
        lambda m: m.tensor([[1, 22], [333, -4]], dtype=m.int32),
        lambda m: m.tensor([True, False]),
        lambda m: m.tensor([0.5], dtype=m.float64, requires_grad=True),
        lambda m: m.zeros(0, 3, dtype=m.int64),
        lambda m: m.zeros(2, device="meta"),
        lambda m: m.ones(2, 2, 2),
        lambda m: m.from_numpy(np.arange(2000).reshape(40, 50)),
    ],
)
def test_repr_reads_like_pytorchs(make):
    assert repr(make(gw)).split() == repr(make(torch)).replace("torch.", "gradwell.").split()


class Tagged(gw.Tensor):
    pass


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_attributes_and_strides(duplicate):
    original = gw.Tensor._make_subclass(Tagged, gw.tensor([[1.0, 2.0], [3.0, 4.0]]).t(), True)
    original.tags = ["a"]
    twin, again = duplicate([original, original])
    assert twin is again and type(twin) is Tagged and twin.requires_grad and twin.stride() == (1, 2)
    assert twin.tags == ["a"] and twin.tags is not original.tags
    assert twin.tolist() == original.tolist() and twin.data_ptr() != original.data_ptr()


def test_deepcopy_keeps_views_together():
    base = gw.zeros(4)
    whole, part = copy.deepcopy((base, base.narrow(0, 1, 2)))
    part.fill_(1)
    assert whole.tolist() == [0, 1, 1, 0] and base.tolist() == [0] * 4


def test_memory_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        x = gw.ones(10, requires_grad=True)
        y = (x * 2).sqrt()
        y.mul_(y.narrow(0, 0, 1))
        y.retain_grad()
        z = y * y
        z.add_(z * y)
        storages = [weakref.ref(each.untyped_storage()) for each in (x, y, z)]
        del x, y, z
        assert [storage() for storage in storages] == [None] * 3
    finally:
        gc.enable()


def test_the_usual_choice_of_device_falls_back_to_the_cpu():
    gw.cuda.manual_seed_all(0)
    assert gw.ones(1).to("cuda" if gw.cuda.is_available() else "cpu").is_cpu
    with pytest.raises(RuntimeError, match="'cuda' isn't available"):
        gw.ones(1).cuda()


def test_importing_gradwell_loads_nothing_slow():
    slow = "ml_dtypes", "gradwell.linalg", "gradwell.distributions", "gradwell.data", "torch"
    script = f"import sys, gradwell; print([name for name in {slow} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
