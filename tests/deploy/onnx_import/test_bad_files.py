"""What is refused, and with which words."""

import pickle
import random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import gradwell as gw
from gradwell.deploy import ModelFileError
from tests.deploy.onnx_import.graphs import normal, proto, saved

SUM = "(float[n, 4] x) => (float[n, 4] y) { y = Add(x, w) }"


def small():
    return proto(SUM, w=np.arange(4, dtype=np.float32))


@pytest.mark.parametrize(
    ("body", "opset", "error", "words"),
    [
        ("z = Frobnicate(x) y = own.Other(z)", 17, NotImplementedError, "'Frobnicate', 'own.Other'"),
        ("y = RandomNormalLike<seed=1.0>(x)", 17, NotImplementedError, "'seed'"),
        ("y = Relu(x)", 6, NotImplementedError, "opset 6"),
        ("y = Relu(x)", 99, NotImplementedError, "opset 99"),
        ('y = Gelu<approximate="guess">(x)', 20, NotImplementedError, "Gelu node 'y'.*'guess'"),
        ("z = Cast<to=12>(x) y = Cast<to=1>(z)", 17, NotImplementedError, "'z'.*UINT32"),
        ("y = Relu<slope=2>(x)", 17, ModelFileError, "slope"),
        ("y = Gelu(x)", 17, ModelFileError, "Gelu"),
        ("y = Add(x, nowhere)", 17, ModelFileError, "nowhere"),
        ("z = Shape(x) y = Add(x, z)", 17, ModelFileError, "int64"),
        ("z = Neg(y) y = Neg(z)", 17, ModelFileError, "cycle"),
        (
            "c = Constant<value=bool{1}>() y = If(c) <then_branch = a() => (p) { p = Neg(x) },"
            "else_branch = b() => (q) { q = Frobnicate(x) }>",
            17,
            NotImplementedError,
            "Frobnicate",
        ),
    ],
)
def test_a_node_that_cannot_run_is_refused_at_load(body, opset, error, words, tmp_path):
    with pytest.raises(error, match=words):
        gw.deploy.load(saved(proto(f"(float[4] x) => (float[4] y) {{ {body} }}", opset), tmp_path))


@pytest.mark.parametrize(("kind", "words"), [("string[2]", "STRING"), ("seq(float[2])", "sequence")])
def test_an_input_that_is_no_tensor_of_ours_is_named(kind, words, tmp_path):
    with pytest.raises(NotImplementedError, match=f"'x'.*{words}"):
        gw.deploy.load(saved(proto(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), tmp_path))


def test_a_file_that_is_cut_or_is_something_else_is_refused(tmp_path):
    path, whole = tmp_path / "model.onnx", proto(SUM, w=normal(4))
    del whole.opset_import[1]
    data = whole.SerializeToString()
    others = [(b"<!DOCTYPE html>", "DOCTYPE"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS")]
    for content, words in [*((data[:length], "cut short") for length in range(len(data))), *others]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=words):
            gw.deploy.load(path)


@pytest.mark.parametrize("shape", [[5], [-1], [1 << 40, 1 << 20], [1] * 99 + [4]])
@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT4])
def test_a_shape_that_the_data_does_not_fill_is_refused(shape, kind, tmp_path):
    model = small()
    model.graph.initializer[0].dims[:], model.graph.initializer[0].data_type = shape, kind
    with pytest.raises(ModelFileError, match="'w'"):
        gw.deploy.load(saved(model, tmp_path))


def test_functions_that_expand_without_bound_are_refused(tmp_path):
    head = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    twice = [f"{head} F{n + 1} (a) => (b) {{ c = own.F{n}(a) b = own.F{n}(c) }}" for n in range(40)]
    text = f"(float[4] x) => (float[4] y) {{ y = own.F40(x) }} {head} F0 (a) => (b) {{ b = Neg(a) }}"
    with pytest.raises(ModelFileError, match="expand to"):
        gw.deploy.load(saved(proto(" ".join([text, *twice])), tmp_path))


def with_external_data(folder, **entries):
    model = small()
    tensor = model.graph.initializer[0]
    (folder / "weights").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(model, folder)


def test_external_data_is_read_from_the_folder_of_the_model(tmp_path):
    model = gw.deploy.load(with_external_data(tmp_path, location="weights", offset=0, length=16))
    assert model(np.ones((1, 4))).tolist() == [[1, 2, 3, 4]]


def test_external_data_cannot_leave_the_folder_or_its_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "other").write_bytes(bytes(16))
    (folder / "link").symlink_to(tmp_path / "other")
    (folder / "up").symlink_to(tmp_path)
    for entries, words in [
        *(({"location": each}, "outside") for each in ("../other", tmp_path / "other", "link", "up/other")),
        ({"location": "gone"}, "missing"),
        ({"location": "weights", "offset": 4}, "12 bytes"),
        ({"location": "weights", "offset": 1 << 60, "length": 16}, "0 bytes"),
        ({"location": "weights", "length": -16}, "non-negative"),
    ]:
        with pytest.raises(ModelFileError, match=words):
            gw.deploy.load(with_external_data(folder, **entries))


def test_any_names_give_a_working_state_dict(tmp_path):
    kept = ["a.b.weight", "onnx::MatMul_7", "/x/0", "import os; 1", "é"]
    names = [*kept, "a", "a.b.weight.c", "training", "forward.x", "__class__", "_graph", "..", "z." * 2000]
    model = proto("(float[2] x) => (float[2] y) { y = Sum(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "self"
    model.graph.node[0].input.extend(names)
    model.graph.initializer.extend(numpy_helper.from_array(np.ones(2, np.float32), name) for name in names)
    loaded = gw.deploy.load(saved(model, tmp_path)).train()
    state = loaded.state_dict()
    assert len(state) == len(names)
    assert state.keys() >= set(kept)
    loaded.load_state_dict({name: each * 2 for name, each in state.items()}, assign=True)
    for each in (loaded, pickle.loads(pickle.dumps(loaded))):
        with gw.debug.run_eagerly():
            assert each(self=[0, 1]).tolist() == [2 * len(names), 2 * len(names) + 1]


def test_inputs_that_do_not_fit_are_named(tmp_path):
    model = gw.deploy.load(saved(small(), tmp_path))
    with pytest.raises(ValueError, match="'x' must have the shape"):
        model(gw.ones(2, 5))
    with pytest.raises(TypeError, match="'x' must be float32"):
        model(gw.ones(2, 4).long())
    text = "(int64[n] at) => (float[n] y) { y = Gather(w, at) }"
    with pytest.raises(IndexError, match="4"):
        gw.deploy.load(saved(proto(text, w=normal(4)), tmp_path))([4])


def test_damaged_files_load_or_are_refused(tmp_path, sweep):
    text = """(float[n, 2, 4] x) => (float[n, ?] y) { c = Conv<pads=[1, 1]>(x, w) s = Shape(c)
        n = Gather<axis=0>(s, at) to = Concat<axis=0>(n, rest) r = Reshape(c, to)
        k = Constant<value=bool{1}>()
        y = If(k) <then_branch = a() => (p) { p = Softmax(r) }, else_branch = b() => (q) { q = Mish(r) }> }"""
    data = proto(text, 18, w=normal(1, 2, 3), at=[0], rest=[-1]).SerializeToString()
    generator, path, refused = random.Random(0), tmp_path / "model.onnx", 0
    for _ in range(count := 3000 if sweep else 300):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.choice([generator.randrange(256), *range(8)])
        path.write_bytes(damaged)
        try:
            gw.deploy.load(path)
        except (ModelFileError, NotImplementedError):
            refused += 1
    assert count / 2 < refused < count
