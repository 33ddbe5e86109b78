from tests.ops.table import FLOATS, Row

PAIRS = [[(3, 37), (3, 37)], [(2, 3, 4, 5)] * 2, [(0, 3), (0, 3)], [(), ()]]
WEIGHTED = [[(3, 37)] * 3, [(3, 37), (3, 37), (37,)]]
CHANCES = {"low": 0.02, "high": 0.98, "nonfinite": False}


def loss(name, samples=PAIRS, third=None, row=None, **keywords):
    def call(m, input, target, *others):
        extra = {third: others[0].detach()} if third else {}
        return getattr(m.nn.functional, name)(input, target, **extra, **keywords)

    label = " ".join([name, *filter(None, [third]), *(f"{key}={value}" for key, value in keywords.items())])
    order = 1 if name == "l1_loss" or keywords.get("beta") == 0 else 2  # PyTorch's zeros have no memory
    return Row(label, call, samples, FLOATS, **{"strides": False, "order": order, **(row or {})})


DISTANCES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy_with_logits")

ROWS = [
    *(loss(name, reduction=reduction) for name in DISTANCES for reduction in ("none", "mean")),
    loss("mse_loss", reduction="sum"),
    *(loss(name, WEIGHTED, "weight", {"low": 0.1}) for name in ("mse_loss", "l1_loss", "huber_loss")),
    *(loss("smooth_l1_loss", beta=beta) for beta in (0, 2.5)),
    loss("huber_loss", delta=2.5),
    *(loss("binary_cross_entropy", row=CHANCES, reduction=reduction) for reduction in ("none", "mean")),
    loss("binary_cross_entropy", WEIGHTED, "weight", CHANCES),
    *(loss("binary_cross_entropy_with_logits", WEIGHTED, third) for third in ("weight", "pos_weight")),
    *(loss("kl_div", row={"low": 0.1}, reduction=reduction) for reduction in ("none", "batchmean")),
    loss("kl_div", reduction="sum", log_target=True),
    loss("cosine_similarity", [*PAIRS, [(3, 1), (3, 7)], [(5,), (4, 5)]]),
    loss("cosine_similarity", dim=-1, eps=6.0, row={"order": 1}),
]
