from tests.ops.table import FLOATS, ONE, Row


def functional(name, *arguments, samples=ONE, changes=False, row=None, **keywords):
    def call(m, x, *others):
        return getattr(m.nn.functional, name)(x.clone() if changes else x, *others, *arguments, **keywords)

    label = " ".join([name, *map(str, arguments), *(f"{key}={value}" for key, value in keywords.items())])
    return Row(label, call, samples, **{"low": -8.0, "high": 8.0, **(row or {})})


IN_PLACE = ("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "hardtanh")

ROWS = [
    *(functional(name) for name in (*IN_PLACE, "silu", "mish", "softplus", "softsign", "hardswish")),
    *(functional(name, changes=True, inplace=True) for name in (*IN_PLACE, "silu", "mish", "hardswish")),
    functional("hardsigmoid", row={"order": 1}),  # PyTorch has no second derivative
    functional("logsigmoid", row={"strides": False}),
    functional("gelu", row={"nonfinite": False}),  # at infinity, PyTorch's own kernels disagree
    functional("gelu", approximate="tanh"),
    functional("leaky_relu", -2.5),
    functional("elu", 0.3),
    functional("celu", 2.5),
    functional("hardtanh", 1, 2.5),
    functional("softplus", 3, 2),
    functional("threshold", 1.5, 7),
    functional("glu", samples=[[(3, 38)], [(2, 3, 4, 6)], [(0, 4)], [(3, 5)], [()]], row={"strides": False}),
    functional("glu", 0, samples=[[(4, 19)]], row={"strides": False}),
    functional(
        "prelu",
        samples=[
            [(3, 37), (37,)],
            [(2, 3, 4, 5), (3,)],
            [(9,), (1,)],
            [(), (1,)],
            [(2, 3), ()],
            [(2, 3), (2,)],
        ],
        row={"dtypes": FLOATS},
    ),
]
