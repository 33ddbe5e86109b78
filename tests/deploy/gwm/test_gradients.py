"""A loaded model has the gradients of its original, or raises and says why."""

import pytest

import gradwell as gw
from gradwell import nn
from gradwell.deploy import ModelFileError
from tests.deploy.gwm.documents import edited, first, loaded, round_trip, saved

X = gw.tensor([[0.5, -1.5, 2.0], [1.0, 0.25, 3.0]])


class Scaled(nn.Module):
    """`middle` lies between two weights."""

    def __init__(self, middle):
        super().__init__()
        self.before, self.after = nn.Parameter(X[0] * 2), nn.Parameter(X[1] * 3)
        self.middle = middle

    def forward(self, x):
        return self.middle(x * self.before) * self.after


def gradients(model, x=X):
    model.zero_grad()
    model(x).sum().backward()
    return {name: each.grad for name, each in model.named_parameters()}


def both_generations(model):
    again = round_trip(model, [X])
    return again, round_trip(again, again.inputs)


def straight_through(h):
    return h + (h * h - h).detach()


def through_data(h):
    return h * h.data[0]


def frozen_block(h):
    with gw.no_grad():
        features = h * h
        features *= h
    return features


@gw.no_grad()
def frozen_function(h):
    return h * h


def viewed_without_gradients(h):
    with gw.set_grad_enabled(False):
        row = h[0]
    return h * row


def switched_on_again(h):
    with gw.no_grad():
        square = h * h
        with gw.enable_grad():
            return square * h


def detached_in_place(h):
    return (h * h).detach_() * h


def new_parameter(h):
    return nn.Parameter(h, requires_grad=False) * h


def detached_in_a_branch(h):
    return h.detach() if h.sum() > 0 else h * h


def passed_through_a_frozen_branch(h):
    with gw.no_grad():
        if h.sum() < 0:
            h = h * h
    return h


def truncated_in_a_loop(h):
    state = h
    for _ in range((h.sum() > 0) * 2):
        state = state.detach() * h + state
    return state


@pytest.mark.parametrize(
    "middle",
    [
        *(straight_through, through_data, frozen_block, frozen_function, viewed_without_gradients),
        *(switched_on_again, detached_in_place, new_parameter),
        *(detached_in_a_branch, passed_through_a_frozen_branch, truncated_in_a_loop),
    ],
)
def test_what_stops_a_gradient_is_saved(middle):
    wanted = gradients(model := Scaled(middle))
    for again in both_generations(model):
        gw.testing.assert_close(gradients(again.requires_grad_()), wanted)


class Reversed(gw.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.view_as(h)

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Replaced(gw.autograd.Function):
    """Its gradient goes to an argument that its value doesn't depend on."""

    @staticmethod
    def forward(ctx, value, taker):
        return value.clone()

    @staticmethod
    def backward(ctx, grad):
        return None, grad


@gw.kernel
def copied(h, out):
    for i, j in gw.parallel(*h.shape):
        out[i, j] = h[i, j]


@gw.gradient_of(copied)
def _(h, out, grad_h, grad_out):
    grad_h -= grad_out
    grad_out.zero_()


def by_kernel(h):
    copied(h, out := gw.zeros_like(h))
    return out


def written_unseen(h):
    with gw.no_grad():
        h *= 2
    return h


def written_through_data(h):
    h.data.mul_(2)
    return h


def given_other_data(h):
    h.data = h.detach() * 2
    return h


def given_history_again(h):
    square = (h * h).detach()
    square *= h
    return square


def asking(h):
    return straight_through(h) if gw.is_grad_enabled() else h * h


def detached_where_it_lies(h):
    for _ in range((h.sum() > 0) * 2):
        h = h.detach()
    return h


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda h: Reversed.apply(h), "the `backward` of `Reversed`"),
        (lambda h: Replaced.apply(h.detach(), h), "the `backward` of `Replaced`"),
        (by_kernel, "the gradient rule of `copied`"),
        (written_unseen, "a write under `no_grad`"),
        (written_through_data, "into a detached tensor"),
        (given_other_data, "an assignment to `.data`"),
        (given_history_again, "into a detached tensor"),
        (detached_where_it_lies, "a loop that detaches"),
    ],
)
def test_a_gradient_that_no_file_holds_raises_and_the_other_weights_still_train(middle, cause):
    model = Scaled(middle)
    for again in both_generations(model):
        gw.testing.assert_close(again.requires_grad_()(X), model(X))
        with pytest.raises(RuntimeError, match=rf"for 'before': .*{cause}.*\(test_gradients\.py:\d+\)"):
            gradients(again)
        again.get_parameter("before").requires_grad_(False)
        gw.testing.assert_close(gradients(again), {"before": None, "after": gradients(model)["after"]})
        with pytest.raises(RuntimeError, match="no gradient for 'x'"):
            gradients(again, X.clone().requires_grad_())


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (asking, "is_grad_enabled"),
        (lambda h: gw.vmap(straight_through)(h), "vmap"),
        (lambda h: gw.func.grad(lambda h: (h * h).sum())(h), "create_graph"),
    ],
)
def test_a_model_that_would_run_otherwise_with_gradients_has_none(middle, cause):
    again = round_trip(model := Scaled(middle), [X]).requires_grad_()
    gw.testing.assert_close(again(X), model(X))
    with pytest.raises(RuntimeError, match=f"for 'before', 'after': .*{cause}"):
        gradients(again)


def test_a_captured_step_is_refused_too():
    again = round_trip(Scaled(Reversed.apply), [X]).requires_grad_()
    with pytest.raises(RuntimeError, match="`Reversed`"):
        gw.function(lambda x: again(x).sum().backward())(X)


def test_only_the_outputs_behind_an_unsaved_gradient_are_refused():
    again = round_trip(lambda x: (x * x, Reversed.apply(x * 2)), [X])
    square, reversed_ = again(x := X.clone().requires_grad_())
    gw.testing.assert_close(gw.autograd.grad(square.sum(), x)[0], X * 2)
    with pytest.raises(RuntimeError, match="`Reversed`"):
        reversed_.sum().backward()


@pytest.mark.sampled(1000)
def test_the_distance_of_a_row_from_itself_has_a_finite_gradient():
    def distances(x):
        return gw.cdist(x, x, compute_mode="use_mm_for_euclid_dist")

    x = X.clone().requires_grad_()
    found, wanted = (gw.autograd.grad(each(x).sum(), x) for each in (round_trip(distances, [X]), distances))
    gw.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d["unsaved_gradients"][0].update(sources=[d["outputs"][0]["memory"]]), "one of outputs"),
        (lambda d: d["unsaved_gradients"][0].update(outputs=[0]), "one of outputs"),
        (lambda d: first(d, "mul")["operands"][0].update(detached=1), "true or false"),
    ],
)
def test_a_file_that_is_wrong_about_its_gradients_is_refused(change, cause):
    with pytest.raises(ModelFileError, match=cause):
        loaded(edited(saved(Scaled(Reversed.apply), [X]), change))
