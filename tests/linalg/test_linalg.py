"""What `op_db`'s samples leave out: failures, large and singular matrices, higher orders, graphs and meta."""

import pickle
import subprocess
import sys

import pytest
import torch

import gradwell as gw
from tests.graph.compare import assert_same, check
from tests.oracle import assert_matches, to_gradwell

SINGULAR = [[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [1.0, 0.0, 3.0]]

# Each gives results that are unique, for any matrices that aren't nearly singular.
CALLS = {
    "solve": lambda m, a: m.linalg.solve(a[..., :3], a),
    "inv": lambda m, a: m.linalg.inv(a[..., :3]),
    "det": lambda m, a: a[..., :3].det(),
    "slogdet": lambda m, a: m.stack(tuple(a[..., :3].slogdet())),
    "cholesky": lambda m, a: m.linalg.cholesky(a @ a.mH),
    "lu": lambda m, a: m.cat([m.linalg.lu_factor(a).LU, m.linalg.lu_factor(a.mT).LU.mT]),
    "qr": lambda m, a: m.cat([m.linalg.qr(a).R, m.linalg.qr(a.mT).Q.mT]),
    "svd": lambda m, a: (lambda u, _, vh: u @ vh)(*m.linalg.svd(a, False)),
    "eigh": lambda m, a: m.linalg.eigh(a @ a.mH).eigenvectors.abs(),
    "eig": lambda m, a: m.linalg.eig(a[..., :3]).eigenvectors.abs().sum(-1),
    "pinv": lambda m, a: m.linalg.pinv(a),
    "lstsq": lambda m, a: m.linalg.lstsq(a.mT, a.mT * a.mT).solution,
    "matrix_exp": lambda m, a: a[..., :3].matrix_exp(),
}


def sample(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def derivatives(module, call, a):
    found = [call(module, a)]
    for _ in range(2):
        found += module.autograd.grad((found[-1] + 1).abs().square().sum(), a, create_graph=True)
    return found


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CALLS)
def test_two_orders_of_derivatives_agree_with_pytorch(name, sweep):
    for dtype in (torch.float64, torch.complex128) if sweep else (torch.float64,):
        a = sample(2, 3, 4, dtype=dtype).requires_grad_()
        assert_matches(derivatives(gw, CALLS[name], to_gradwell(a)), derivatives(torch, CALLS[name], a))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", CALLS)
def test_one_graph_serves_every_batch_size(name):
    calls = [(to_gradwell(sample(size, 3, 4)).requires_grad_(),) for size in (2, 5)]
    signature = [gw.TensorSpec(("batch", 3, 4), gw.float64)]
    check(lambda a: CALLS[name](gw, a), *calls, input_signature=signature)


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_get_the_right_shapes(name):
    actual, expected = CALLS[name](gw, gw.empty(2, 3, 4, device="meta")), CALLS[name](torch, sample(2, 3, 4))
    assert actual.is_meta and actual.shape == tuple(expected.shape)


@pytest.mark.parametrize("shape", [(2, 45, 45), (50, 21), (21, 50)])
def test_large_matrices_get_lapacks_pivots(shape):
    a = sample(*shape)
    assert_matches(gw.linalg.lu_factor(to_gradwell(a)), torch.linalg.lu_factor(a), strides=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_an_indefinite_matrix_gets_lapacks_blocks(dtype):
    a, b = sample(3, 12, 12, dtype=dtype), sample(3, 12, 2, dtype=dtype)
    packed, pivots = gw.linalg.ldl_factor(to_gradwell(a + a.mH), hermitian=True)
    assert (pivots.numpy() < 0).any()
    assert_matches((packed, pivots), torch.linalg.ldl_factor(a + a.mH, hermitian=True))
    solution = gw.linalg.ldl_solve(packed, pivots, to_gradwell(b), hermitian=True)
    assert_matches(solution, torch.linalg.solve(a + a.mH, b))


@pytest.mark.parametrize("name", ["inv", "cholesky", "lu_factor", "ldl_factor"])
def test_a_failure_raises_or_is_given_as_info(name):
    a = torch.stack([torch.eye(3), torch.diag(torch.tensor([1.0, 0.0, 2.0]))])
    with pytest.raises(gw.linalg.LinAlgError, match=f"linalg.{name}: matrix 1 of the batch .* 2") as caught:
        getattr(gw.linalg, name)(to_gradwell(a))
    assert type(pickle.loads(pickle.dumps(caught.value))) is gw.linalg.LinAlgError
    actual, expected = (
        getattr(gw.linalg, name + "_ex")(to_gradwell(a)),
        getattr(torch.linalg, name + "_ex")(a),
    )
    assert_matches((actual.info, actual[0][0]), (expected.info, expected[0][0]))


@pytest.mark.parametrize("name", ["svd", "eigh", "eig", "pinv", "matrix_rank", "cholesky"])
def test_nan_is_refused(name):
    with pytest.raises(gw.linalg.LinAlgError):
        getattr(gw.linalg, name)(gw.full((3, 3), gw.nan))


def test_a_graph_raises_for_a_singular_matrix():
    with pytest.raises(gw.linalg.LinAlgError, match="singular"):
        gw.function(gw.inverse)(gw.tensor(SINGULAR))


def test_a_singular_determinant_has_its_cofactors_as_gradient():
    a = gw.tensor(SINGULAR, requires_grad=True)
    a.det().backward()
    assert_matches(a.grad, torch.tensor([[12.0, -6.0, -4.0], [-6.0, 3.0, 2.0], [0.0, 0.0, 0.0]]))
    assert gw.linalg.matrix_rank(a) == 2 and gw.linalg.cond(a, 1) == gw.inf


def test_the_exponential_of_a_large_skew_matrix_is_its_rotation():
    angle = torch.tensor(100.0, dtype=torch.float64)
    actual = gw.linalg.matrix_exp(gw.tensor([[0.0, -100.0], [100.0, 0.0]], dtype=gw.float64))
    assert_matches(actual[:, 0], torch.stack([angle.cos(), angle.sin()]))


def test_pivots_out_of_range_are_refused():
    with pytest.raises(RuntimeError, match="from 1 to 2"):
        gw.linalg.lu_solve(gw.eye(2), gw.tensor([1, 3], dtype=gw.int32), gw.eye(2))


def test_the_package_is_imported_on_first_use_which_may_be_in_a_capture():
    script = (
        "import sys, gradwell as gw; assert 'gradwell.linalg' not in sys.modules;"
        "f = gw.function(lambda a: gw.linalg.det(a)); a = gw.eye(2); print(f(a).item(), f(a).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0 1.0\n"


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", CALLS)
def test_vmap_gives_what_a_batch_gives(name):
    a = to_gradwell(sample(2, 3, 4))
    assert_same(gw.vmap(lambda each: CALLS[name](gw, each))(a), gw.stack([CALLS[name](gw, x) for x in a]))


def test_vmap_shares_a_matrix_among_right_sides():
    a, b = to_gradwell(sample(3, 3)), to_gradwell(sample(5, 2, 3, 1))
    assert_same(gw.vmap(lambda each: gw.linalg.solve(a, each))(b), gw.linalg.solve(a, b))
