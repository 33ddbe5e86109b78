import pytest
import torch

import gradwell as gw


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"stride": 0}, "stride .* 0"),
        ({"stride": (1, 1, 1)}, r"\(1, 1, 1\)"),
        ({"stride": 1.5}, "stride .* 1.5"),
        ({"padding": (0, -1)}, "padding .* -1"),
        ({"padding": "full"}, "'full'"),
        ({"padding": "same", "stride": 2}, r"\(2, 2\)"),
        ({"dilation": 0}, "dilation .* 0"),
        ({"dilation": 3}, r"\(7, 7\).*\(5, 5\)"),
        ({"groups": 0}, "groups .* 0"),
        ({"groups": 2}, r"needs 8 channels.* has 4"),
        ({"groups": 4}, "6 filters .* 4 groups"),
        ({"bias": [0.0] * 6}, "bias .* list"),
    ],
)
def test_a_bad_argument_raises_what_pytorch_raises_and_is_named(options, shown):
    with pytest.raises((RuntimeError, TypeError)) as expected:
        torch.conv2d(torch.ones(2, 4, 5, 5), torch.ones(6, 4, 3, 3), **options)
    with pytest.raises(expected.type, match=shown):
        gw.conv2d(gw.ones(2, 4, 5, 5), gw.ones(6, 4, 3, 3), **options)


def test_mixed_dtypes_are_refused():
    with pytest.raises(RuntimeError, match="float32 and float64"):
        gw.conv2d(gw.ones(2, 4, 5, 5), gw.ones(6, 4, 3, 3).double())


@pytest.mark.parametrize("weight_format", [gw.contiguous_format, gw.channels_last])
@pytest.mark.parametrize("input_format", [gw.contiguous_format, gw.channels_last])
def test_gradients_have_the_layout_of_their_operands(input_format, weight_format):
    x = gw.ones(2, 4, 5, 5).contiguous(input_format).requires_grad_()
    w = gw.ones(6, 4, 3, 3).contiguous(weight_format).requires_grad_()
    y = gw.conv2d(x, w)
    assert y.is_contiguous() == (input_format is weight_format is gw.contiguous_format)
    dx, dw = gw.autograd.grad(y, (x, w), gw.ones(()).expand(y.shape))
    assert (dx.stride(), dw.stride()) == (x.stride(), w.stride())
    assert (dx.numpy()[1, 3, 2, 2], dw.numpy()[5, 3, 0, 2]) == (6 * 9, 2 * 9)


def test_a_stride_far_larger_than_the_image_needs_no_more_memory():
    x = gw.ones(1, 2, 5, 5, requires_grad=True)
    y = gw.conv2d(x, gw.ones(1, 2, 2, 2), stride=1 << 40)
    y.backward(gw.ones_like(y))
    assert y.tolist() == [[[[8.0]]]]
    assert x.grad.tolist()[0][1] == [[1, 1, 0, 0, 0]] * 2 + [[0] * 5] * 3
