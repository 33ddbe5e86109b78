"""Small graphs against ONNX Runtime: named sizes, control flow, recognised layers and rarer forms."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import gradwell as gw
from gradwell.deploy.freezing import freeze
from gradwell.graph import ir
from tests.deploy.onnx_import.graphs import assert_matches_runtime, conditions, kernels, normal, proto, saved

f32 = np.float32
NUMBERS = {"zero": [0], "one": [1], "minus": [-1], "first": 0, "second": 1, "two": 2}
SIZES = [(2, 3), (1, 1), (5, 4)]


@pytest.fixture
def check(tmp_path):
    def run(text, *calls, opset=17, **initializers):
        return assert_matches_runtime(saved(proto(text, opset, **initializers), tmp_path), *calls)

    return run


def on_sizes(check, body, result="float[?, ?]", **more):
    text = f"(float[n, m] x) => ({result} y) {{ {body} }}"
    return check(text, *[[normal(*shape)] for shape in SIZES], **NUMBERS, **more)


def control_nodes(model):
    nodes = ir.walk(freeze(model, model.inputs).body.nodes)
    return [type(each).__name__ for each in nodes if isinstance(each, ir.Branch | ir.Loop)]


@pytest.mark.parametrize(
    "body",
    [
        # As PyTorch spells `x[:1].expand(m, -1)`.
        """s = Shape(x) m = Slice(s, one, big) want = Concat<axis=0>(m, minus) count = Shape(want)
        ones = ConstantOfShape<value=int64[1]{1}>(count) marks = Mul(ones, minus) is = Equal(want, marks)
        to = Where(is, ones, want) row = Slice(x, zero, one) y = Expand(row, to)""",
        """s = Shape(x) all = ReduceProd(s) to = Concat<axis=0>(one, all) y = Reshape(x, to)""",
        """s = Shape(x) m = Gather(s, second) r = Range(first, m, second) f = Cast<to=1>(r) y = Add(x, f)""",
        """s = Shape(x) f = Cast<to=1>(s) g = Add(f, f) h = Floor(g) to = Cast<to=7>(h)
        y = ConstantOfShape<value=float[1]{3}>(to)""",
        """s = Shape(x) m = Gather(s, second) f = Cast<to=1>(m) root = Sqrt(f) y = Div(x, root)""",
        """y = Slice(x, minus, least, one, minus)""",
    ],
)
def test_arithmetic_on_shapes_leaves_one_graph_for_all_sizes(body, check):
    assert not conditions(on_sizes(check, body, big=[2**63 - 1], least=[-(2**63)]))


@pytest.mark.parametrize(
    ("body", "result"),
    [
        (
            """s = Shape(x) f = Cast<to=1>(s) g = Mul(f, factor) to = Cast<to=7>(g)
            y = ConstantOfShape<value=float[1]{3}>(to)""",
            "float[?, ?]",
        ),
        ("z = Squeeze(x) y = Shape(z)", "int64[?]"),
        ("kept = Greater(x, factor) y = NonZero(kept)", "int64[2, ?]"),
        (
            """s = Shape(x) n = Gather(s, first) is = Equal(n, second) z = If(is) <
            then_branch = a() => (p) { p = Squeeze(x, zero) }, else_branch = b() => (q) { q = Identity(x) }>
            y = Shape(z)""",
            "int64[?]",
        ),
    ],
)
def test_a_shape_that_symbols_cannot_follow_is_still_right(body, result, check):
    on_sizes(check, body, result, factor=f32(1.5))


def test_a_shape_may_be_an_input(check):
    calls = [[normal(12), np.array(shape)] for shape in ([3, 4], [-1, 2])]
    model = check("(float[n] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }", *calls)
    assert model.count_operations() == {"Reshape": 1}


def test_a_branch_and_a_loop_on_data_are_nodes_of_the_graph(check):
    body = """top = ReduceMax<keepdims=0>(x) starts = Greater(top, limit)
    z = Loop("", starts, x) <body = step(int64 i, bool c, float[?, ?] v) => (bool goes, w) {
        w = Mul(v, half) most = ReduceMax<keepdims=0>(w) goes = Greater(most, limit) }>
    y = If(starts) <then_branch = a() => (p) { p = Neg(z) }, else_branch = b() => (q) { q = Add(z, half) }>"""
    assert control_nodes(on_sizes(check, body, limit=f32(0.1), half=f32(0.5))) == ["Loop", "Branch"]


SCAN = """start = ReduceSum<keepdims=0>(x, zero)
    last, y = Scan(start, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
        body = step(float[?] old, float[?] row) => (new, out) { new = Mul(old, row) out = Neg(new) }>"""


def test_a_scan_over_a_named_size_is_one_loop_with_a_gradient(check):
    model = on_sizes(check, SCAN)
    assert (control_nodes(model), conditions(model)) == (["Loop"], [])
    x = gw.from_numpy(normal(5, 4)).requires_grad_()
    (wanted,) = gw.autograd.grad(-(x.sum(0) * x.flip(0).cumprod(0)).sum(), x)
    for run in (model, gw.function(model)):
        gw.testing.assert_close(gw.autograd.grad(run(x).sum(), x)[0], wanted)


@pytest.mark.parametrize(
    "body",
    [
        """s = Shape(x) n = Gather(s, first) y = Loop(n, "", x) <body = step(int64 i, bool c, v) => (d, w) {
            d = Identity(c) w = Concat<axis=0>(v, x) }>""",
        """s = Shape(x) n = Gather(s, first) none = SequenceEmpty() rows = Loop(n, "", none) <
        body = step(int64 i, bool c, v) => (d, w) {
            d = Identity(c) r = Gather(x, i) w = SequenceInsert(v, r) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(rows)""",
        """s = Shape(x) n = Gather(s, first) y = Loop(n, "") <body = step(int64 i, bool c) => (d, r) {
            r = Gather(x, i) d = Less(i, second) }>""",
    ],
)
def test_a_loop_may_grow_its_values_or_stop_early(body, check):
    on_sizes(check, body)


NORM = """mean = ReduceMean<axes=[{}]>(x) d = Sub(x, mean) p = Pow(d, square) v = ReduceMean<axes=[{}]>(p)
    e = Add(v, epsilon) r = Sqrt(e) z = Div(d, r) scaled = Mul(w, z) y = Add(scaled, w)"""


@pytest.mark.parametrize(
    ("axes", "weight", "is_fused"),
    [((-1, 1), (4,), True), ((1, 1), (3, 1), True), ((0, 0), (4,), False), ((1, 0), (4,), False)],
)
def test_layer_norm_is_recognised_only_where_it_is_meant(axes, weight, is_fused, check):
    text = f"(float[3, 4] x) => (float[3, 4] y) {{ {NORM.format(*axes)} }}"
    model = check(text, [normal(3, 4)], square=f32(2), epsilon=f32(0.1), w=normal(*weight))
    assert any("layer_norm" in each for each in kernels(model)) == is_fused
    assert [name for name, _ in model.named_parameters()] == ["w"]


@pytest.mark.parametrize(("root", "is_fused"), [(2**0.5, True), (1.4, False)])
def test_gelu_is_recognised_only_with_its_own_constants(root, is_fused, check):
    body = "a = Div(x, root) b = Erf(a) c = Add(unit, b) d = Mul(half, x) y = Mul(c, d)"
    model = on_sizes(check, body, root=f32(root), unit=f32(1), half=f32(0.5))
    assert ("gelu" in kernels(model)[0]) == is_fused


@pytest.mark.parametrize("weights", ["Identity(p)", "IsNaN(p) safe = Where(w, nought, p)"])
def test_attention_keeps_its_meaning_where_a_query_sees_no_key(weights, check):
    text = f"""(float[2, 5, 8] x, float[5, 5] mask) => (float[2, 5, 8] y) {{
        k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k) t = Div(s, scale) u = Add(t, mask) p = Softmax(u)
        w = {weights} y = MatMul({"safe" if "safe" in weights else "w"}, x) }}"""
    mask = normal(5, 5)
    mask[0], mask[1], mask[2, 1:] = -np.inf, np.finfo(f32).min, -np.inf
    assert "attention" in kernels(check(text, [normal(2, 5, 8), mask], scale=f32(3), nought=f32(0)))


def test_the_attention_operator_is_one_kernel(check):
    text = "(float[n, 2, m, 8] x) => (float[n, 2, m, 8] y) { y = Attention<is_causal=1>(x, x, x) }"
    model = check(text, [normal(2, 2, 5, 8)], [normal(1, 2, 7, 8)], opset=23)
    assert ("attention" in kernels(model), conditions(model)) == (True, [])


def test_a_layer_whose_inner_value_is_wanted_is_not_computed_twice(check):
    text = "(float[n, 4] x) => (float[n, 4] y, float[n, 4] p) { p = MatMul(x, w) y = Add(p, b) }"
    model = check(text, [normal(3, 4)], w=normal(4, 4), b=normal(4))
    assert "+".join(kernels(model)).count("matmul") == 1


def test_results_never_share_memory_with_inputs_or_weights(tmp_path):
    text = "(float[4] x) => (float[4] a, float[4] b) { a = Identity(x) b = Identity(w) }"
    model, x = gw.deploy.load(saved(proto(text, w=np.ones(4, f32)), tmp_path)), gw.ones(4)
    with gw.debug.run_eagerly():
        for each in model(x):
            each.zero_()
    assert x.tolist() == model.w.tolist() == [1] * 4


def test_functions_of_the_file_are_expanded_and_nodes_may_be_out_of_order(check):
    text = """(float[n] x) => (float[n] y) { y = own.Twice(z) z = Neg(x) }
    <domain: "own", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    check(text, [normal(3)])


def test_settings_and_statistics_are_not_parameters(check):
    text = """(float[n, 2, 3, 3] x) => (float[n, 2, 6, 6] y) { z = BatchNormalization(x, w, b, mean, var)
        scales = Concat<axis=0>(same, twice) y = Resize(z, "", scales) }"""
    vectors = {
        name: np.full(2, at + 1, f32) for at, name in enumerate(("same", "twice", "w", "b", "mean", "var"))
    }
    model = check(text, [normal(2, 2, 3, 3)], **vectors)
    assert (list(dict(model.named_parameters())), list(dict(model.named_buffers()))) == (
        ["w", "b"],
        ["mean", "var"],
    )
    assert not conditions(model)


def test_noise_comes_from_the_generator_and_is_new_at_each_call(tmp_path):
    text = "(float[n] x) => (float[n] y) { y = RandomNormalLike<mean=3.0, scale=2.0>(x) }"
    model = gw.deploy.load(saved(proto(text), tmp_path))
    gw.manual_seed(0)
    found = [model(gw.ones(5)) for _ in range(2)]
    gw.manual_seed(0)
    gw.testing.assert_close(found, [gw.randn(5) * 2 + 3 for _ in range(2)])


def test_narrow_types_serve_quantisation(tmp_path):
    text = """(float[4] x) => (float[4] y) { q = QuantizeLinear(x, scale, point)
        d = DequantizeLinear(q, scale, point) v = DequantizeLinear(w, scale) y = Add(d, v) }"""
    model = proto(text, 21, scale=f32(0.25), point=np.uint16(40000))
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4], [-8, 7, 0, -1]))
    assert_matches_runtime(saved(model, tmp_path), [f32([0.3, -1e5, 1e5, 2.125])])


def _recurrent(kind, attributes):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]
    node = f"""lengths = Constant<value=int32[2]{{3, 5}}>()
        y, h = {kind}<hidden_size=3, direction="bidirectional" {attributes}>(x, w, r, b, lengths)"""
    return node, (5, 2, 4), 14, {"w": (2, 3 * gates, 4), "r": (2, 3 * gates, 3), "b": (2, 6 * gates)}


_RESIZE = "s = Constant<value=float[4]{{1, 1, {}}}>() y = {}"
_FORMS = [
    ("y = Softmax(x)", (2, 3, 4), 7, {}),
    ("y = Hardmax<axis=0>(x)", (2, 3, 4), 11, {}),
    ("y = Clip<min=-0.5>(x)", (2, 3), 7, {}),
    ("y = Slice<starts=[1, -2], ends=[9, -1]>(x)", (3, 3), 7, {}),
    ("y = Pad<pads=[1, 0, 0, 2], value=1.5>(x)", (2, 3), 7, {}),
    ("z = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[0]>(z)", (2, 3), 7, {}),
    ("z, y = Split<axis=1, split=[1, 2]>(x)", (2, 3), 7, {}),
    ("y, at = TopK<k=2>(x)", (2, 3), 7, {}),
    ("y, mask = Dropout<ratio=0.3>(x)", (2, 3), 7, {}),
    ("y = ReduceL2<axes=[1], keepdims=0>(x)", (2, 3), 7, {}),
    ("y = MeanVarianceNormalization(x)", (2, 3, 2, 2), 9, {}),
    ("y = LRN<size=3, alpha=0.5>(x)", (1, 5, 2, 2), 7, {}),
    ('y = Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)', (1, 2, 3, 4), 7, {}),
    (_RESIZE.format("2, 3", "Upsample(x, s)"), (1, 2, 3, 4), 9, {}),
    (_RESIZE.format("0.7, 1.7", "Resize(x, s)"), (1, 2, 10, 4), 10, {}),
    (_RESIZE.format("3, 2", 'Resize<mode="linear">(x, "", s)'), (1, 2, 3, 4), 13, {}),
    ('y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)', (1, 2, 6, 7), 11, {"w": (3, 2, 3, 3)}),
    ("y = Conv<pads=[2, 0], group=2>(x, w, b)", (1, 2, 6), 7, {"w": (4, 1, 3), "b": (4,)}),
    ("y = ConvTranspose<pads=[0, 2], strides=[2]>(x, w, b)", (1, 2, 4), 11, {"w": (2, 3, 3), "b": (3,)}),
    ('y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[3, 2], strides=[2, 2]>(x)', (1, 2, 6, 7), 7, {}),
    ("z, y = MaxPool<kernel_shape=[2, 3], pads=[1, 0, 0, 1], storage_order=1>(x)", (2, 2, 4, 5), 12, {}),
    ("y = AveragePool<kernel_shape=[3], pads=[0, 1], strides=[2], ceil_mode=1>(x)", (1, 2, 7), 11, {}),
    ("q, s, p = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, p)", (2, 3), 11, {}),
    _recurrent("LSTM", ", clip=0.7, input_forget=1"),
    _recurrent(
        "GRU",
        ', activations=["HardSigmoid", "Tanh", "Sigmoid", "Elu"], '
        "activation_alpha=[0.3, 0.5], activation_beta=[0.4]",
    ),
    _recurrent("GRU", ", linear_before_reset=1"),
    _recurrent("RNN", ""),
]


@pytest.mark.sampled(6)
@pytest.mark.parametrize("at", range(len(_FORMS)))
def test_old_opsets_and_forms_that_the_node_cases_lack(at, tmp_path):
    body, shape, opset, weights = _FORMS[at]
    text = f"(float{list(shape)} x) => (y) {{ {body} }}"
    model = onnx.shape_inference.infer_shapes(
        proto(text, opset, **{name: normal(*each, seed=1) for name, each in weights.items()})
    )
    assert_matches_runtime(saved(model, tmp_path), [normal(*shape)])
