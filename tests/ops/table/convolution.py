from tests.ops.table import FLOATS, Row


def convolution(name, samples, **options):
    def call(m, *operands):
        return m.conv2d(*operands, **options)

    # Whether padding counts as a zero that multiplies an infinite weight varies within PyTorch.
    return Row(name, call, samples, FLOATS, low=-1.0, high=1.0, nonfinite="padding" not in options)


def squared(m, *operands):
    """Its gradient depends on the output, so higher orders pass through both operands of every primitive."""
    y = m.conv2d(*operands, stride=(2, 1), padding=1, dilation=(1, 2))
    return y * y


PLAIN = [
    [(2, 3, 7, 9), (5, 3, 3, 2), (5,)],
    [(3, 7, 9), (5, 3, 3, 3)],
    [(2, 16, 14, 14), (17, 16, 3, 3), (17,)],
    [(2, 1, 6, 6), (4, 1, 1, 1)],
    [(0, 3, 7, 9), (5, 3, 3, 3), (5,)],
]
WRONG = [
    [(2, 3, 7, 9), (5, 4, 3, 3)],
    [(2, 3, 2, 9), (5, 3, 3, 3)],
    [(2, 3, 7, 9), (5, 3, 3, 3), (4,)],
    [(2, 3, 7, 9), (0, 3, 3, 3)],
    [(7, 9), (5, 3, 3, 3)],
]
GROUPED = [[(2, 6, 9, 8), (9, 2, 3, 3), (9,)], [(2, 3, 9, 8), (3, 1, 3, 3)], [(2, 3, 9, 8), (6, 1, 2, 3)]]
EVEN = [(2, 3, 7, 9), (5, 3, 4, 2), (5,)]

ROWS = [
    convolution("conv2d", [*PLAIN, *WRONG]),
    convolution("conv2d strided", [*PLAIN[:4], [(2, 3, 0, 9), (5, 3, 3, 3)]], stride=(2, 3), padding=(2, 1)),
    convolution("conv2d dilated", PLAIN[:2], stride=2, dilation=(2, 3), padding="valid"),
    convolution("conv2d same", [EVEN, PLAIN[2]], padding="same"),
    convolution("conv2d same dilated", [EVEN], padding="same", dilation=[3]),
    convolution("conv2d grouped", [*GROUPED, [(2, 6, 9, 8), (8, 2, 3, 3)]], groups=3, stride=2, padding=1),
    Row("conv2d squared", squared, PLAIN[:1], FLOATS, low=-1.0, high=1.0, order=3, nonfinite=False),
]
