"""Operations as programs call them, each once, on about a million elements in an ordinary shape.

A call is Python source over `OPERANDS` and the library, `m`. It stands for its outermost operation. If that
is made by another call, as a layer is, then it is made only once.
"""

import ast
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

MILLION, SQUARE, IMAGES = 1_000_000, (1000, 1000), (16, 64, 32, 32)
Draw = Callable[[np.random.Generator], np.ndarray]


def floats(*shape: int, low: float = -2.0, high: float = 2.0) -> Draw:
    return lambda generator: generator.uniform(low, high, shape).astype("float32")


def integers(stop: int, *shape: int) -> Draw:
    return lambda generator: generator.integers(0, stop, shape)


OPERANDS: dict[str, Draw] = {
    **dict.fromkeys(("x", "y", "target"), floats(*SQUARE)),  # only `target` is written
    **dict.fromkeys(("u", "v"), floats(MILLION)),
    **dict.fromkeys(("p", "q"), floats(*SQUARE, low=0.01, high=0.99)),
    "row": floats(1000),
    "number": floats(),
    "near_one": floats(*SQUARE, low=0.99, high=1.01),
    "images": floats(*IMAGES),
    "last": lambda generator: floats(16, 32, 32, 64)(generator).transpose(0, 3, 1, 2),
    "signals": floats(64, 64, 256),
    "volumes": floats(4, 16, 16, 32, 32),
    "tokens": floats(32, 256, 128),
    "heads": floats(8, 8, 256, 64),
    "logits": floats(20, 50_000),
    "points": floats(1000, 16),
    "nodes": floats(16_000, 64),
    "pairs": floats(1000, 500, 2),
    "triples": floats(333_333, 3),
    "matrices": floats(111_111, 3, 3),
    "grid": floats(16, 32, 32, 2, low=-1.0, high=1.0),
    "patches": floats(8, 16 * 9, 32 * 32),
    "frames": floats(250, 40, 100, low=-6.0, high=-3.0),
    "z": lambda generator: floats(1000, 2000)(generator).view("complex64"),
    "mask": lambda generator: generator.random(SQUARE) < 0.5,
    "labels": integers(1000, 1000),
    "index": integers(1000, *SQUARE),
    "ids": integers(1000, MILLION),
    "runs": lambda generator: np.sort(generator.integers(0, 1000, MILLION)),
    "edges": integers(1000, 2, MILLION // 2),
    "neighbours": integers(16_000, 16_000),
    "letters": lambda generator: generator.integers(1, 100, (40, 30)),
}

CALLS = """
x + y; x + row; x - y; x * y; x * 0.5; x / y; x // y; x % 3; x ** 2; p ** 0.3; -x; ~mask; mask & mask
x == y; x < y; x >= 0; x @ y; x @ row; row @ x; heads @ heads.mT
x.abs(); z.abs(); x.clamp(-1, 1); x.cos(); x.sin(); x.exp(); p.log(); p.log1p(); p.sqrt(); x.square()
x.sign(); x.round(); x.sigmoid(); x.tanh(); x.mul(y); x.div(2.5); x.eq(y); x.ne(0); p.pow(-0.5); m.min(x, y)
m.where(mask, x, y); x.masked_fill(mask, 0.0); m.polar(p, x); z * z
target.add_(x, alpha=0.1); target.lerp_(x, 0.1); target.copy_(x); target.fill_(1); target.zero_()
x.clone(); x.T.contiguous(); x.to(m.bfloat16); x.double(); index.float(); x.long(); x.int(); x.bool()
index.type_as(x); x.type(m.float64); x.tolist(); number.item(); x.numpy(); x.detach(); x.cpu()
x.to("cpu"); triples - triples[0]; z * z[0]

m.zeros(1000, 1000); m.ones(1000, 1000); m.empty(1000, 1000); m.full((1000, 1000), 2.5); m.eye(1000)
m.zeros_like(x); m.ones_like(x); m.empty_like(x); x.new_zeros(1000, 1000); m.arange(1_000_000)
m.linspace(0, 1, 1_000_000); m.hann_window(1_000_000); m.tensor(array); m.tensor(numbers)
m.from_numpy(array); m.as_tensor(array); m.asarray(array); m.Tensor(array); m.LongTensor(1000, 1000)
m.rand(1000, 1000); m.randn(1000, 1000); m.randn_like(x); m.randint(9, (1000, 1000)); m.randperm(1_000_000)
target.uniform_(); target.normal_(); m.multinomial(p, 1); m.bernoulli(p)
nn.init.constant_(target, 1.0); nn.init.zeros_(target); nn.init.xavier_normal_(target)
nn.init.xavier_uniform_(target)

images.view(16, -1); images.reshape(16, -1); images.flatten(1); x.unflatten(1, (10, 100)); x.reshape_as(u)
images.permute(0, 2, 3, 1); images.transpose(1, 2); images.movedim(1, -1); x.t(); x.T; x.unsqueeze(0)
x.squeeze(); row.expand(1000, -1); row.expand_as(x); x.narrow(0, 1, 500); x.diagonal(); u.unfold(0, 400, 160)
x.split(250, 1); x.split([500, 250, 250], 1); x.chunk(4, 1); x.tensor_split(4); images.unbind(0)
m.meshgrid(row, row, indexing="ij"); m.view_as_complex(pairs); m.view_as_real(z)
x[5]; x[:, 1:]; images[:, -1, None]; x[labels]; nodes[neighbours]; x[:, labels]; u[ids]; x[mask]
m.cat([x, y]); m.cat([x, y], 1); m.stack([x, y]); m.stack([u, v], -1); m.hstack([x, y])
m.cartesian_prod(row, row); row.repeat(1000, 1); u.repeat_interleave(4); heads.repeat_interleave(2, 1)
x.flip(0); images.flip(-1); m.rot90(images, 1, (2, 3)); x.roll(1, 1); x.tril(); x.triu(1)
F.pad(images, (1, 1, 1, 1)); F.pad(images, (1, 1, 1, 1), "reflect"); F.pad(images, (1, 1, 1, 1), "replicate")
F.pad(images, (1, 1, 1, 1), "circular")
x.gather(1, index); nodes.index_select(0, neighbours); nodes.index_add(0, neighbours, nodes)
target.index_add_(0, labels, x); x.scatter_add(0, index, y); x.scatter_add(1, index, y)
x.scatter_reduce(0, index, y, "amax", include_self=False); F.one_hot(labels, 1000); mask.nonzero()

x.sum(); x.sum(0); x.sum(-1); x.mean(); x.mean(1); images.mean((2, 3)); x.std(); x.var(1); x.norm()
x.norm(dim=1); x.max(); x.max(1); x.max(0); x.amax(0); x.amin(1); x.argmax(1); x.argmax(0); mask.any()
x.cumsum(1); near_one.cumprod(0); x.logsumexp(1); x.softmax(-1); x.log_softmax(-1); images.softmax(1)
x.topk(4); x.topk(100); logits.topk(200); u.topk(1000); x.sort(); u.argsort(); x.kthvalue(500); u.median()
x.median(1); u.quantile(0.9); index.mode(1); m.bincount(ids); ids.unique(); edges.unique(dim=1)
runs.unique_consecutive(); m.allclose(x, y)
m.matmul(tokens, tokens.mT); m.dot(u, v); triples @ row[:3]; m.outer(row, row); m.cdist(points, points)
F.pdist(points); m.einsum("bci,bcj->bij", signals, signals); m.einsum("i,i...->...", row, x)
m.det(matrices); m.fft.rfft(signals); F.cosine_similarity(x, y)

F.relu(x); F.leaky_relu(x, 0.2); F.elu(x); F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x)
F.softplus(x); F.dropout(x, 0.1); F.linear(x, y, row); F.embedding(labels, x); F.layer_norm(x, (1000,))
nn.ReLU()(x); nn.LeakyReLU(0.2)(x); nn.PReLU()(x); nn.GELU()(x); nn.SiLU()(x); nn.Mish()(x); nn.Tanh()(x)
nn.Hardtanh(0, 20)(x); nn.Dropout(0.1)(x); nn.Flatten()(images); nn.Unflatten(1, (10, 100))(x)
nn.Linear(1000, 1000)(x); nn.Embedding(1000, 1000)(labels); nn.LayerNorm(128)(tokens)
nn.RMSNorm(128)(tokens); nn.BatchNorm1d(64)(signals); nn.BatchNorm2d(64)(images)
nn.GroupNorm(8, 64)(images); nn.GroupNorm(8, 64)(last); nn.InstanceNorm2d(64, affine=True)(images)
nn.Conv1d(64, 64, 3, padding=1)(signals); nn.Conv2d(64, 64, 3, padding=1)(images)
nn.Conv2d(64, 64, 1)(images); nn.ConvTranspose2d(64, 16, 4, 2, 1)(images)
nn.Conv3d(16, 16, 3, padding=1)(volumes); F.max_pool2d(images, 2); F.max_pool2d(images, 3, 2, 1)
F.avg_pool2d(images, 2); F.adaptive_avg_pool2d(images, 1); F.max_pool3d(volumes, 2); F.avg_pool3d(volumes, 2)
nn.Upsample(scale_factor=2)(images); nn.PixelShuffle(2)(images); F.interpolate(images, size=(48, 48))
F.interpolate(images, scale_factor=2, mode="bilinear"); F.interpolate(images, scale_factor=2, mode="bicubic")
F.interpolate(volumes, scale_factor=1.5, mode="trilinear"); F.grid_sample(images, grid, align_corners=False)
F.grid_sample(images, grid, "bicubic", align_corners=False); F.unfold(images[:4, :32], 3, padding=1)
F.fold(patches, 32, 3, padding=1); F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
nn.RNN(128, 128)(tokens); nn.GRU(128, 128)(tokens); nn.LSTM(128, 128)(tokens)
nn.MultiheadAttention(128, 4)(tokens, tokens, tokens); nn.TransformerEncoderLayer(128, 4, 128)(tokens)
nn.Transformer(128, 4, 1, 1, 128)(tokens, tokens)
rnn.pad_sequence(sequences); rnn.pack_sequence(sequences); rnn.pack_padded_sequence(tokens, lengths)
rnn.pad_packed_sequence(packed)

F.cross_entropy(x, labels); F.nll_loss(x, labels); F.mse_loss(x, y); F.smooth_l1_loss(x, y)
F.binary_cross_entropy(p, q); nn.MSELoss()(x, y); nn.NLLLoss()(x, labels)
nn.CrossEntropyLoss(label_smoothing=0.1)(x, labels); nn.CTCLoss()(frames, letters, [250] * 40, [30] * 40)
nn.utils.clip_grad_norm_(weights, 1.0); nn.utils.clip_grad_value_(weights, 0.5)
stepping(optim.SGD, momentum=0.9)(); stepping(optim.Adam)(); stepping(optim.AdamW)(); stepping(optim.NAdam)()
stepping(optim.RMSprop)(); stepping(optim.Adadelta)()
"""
SOURCES = [source for line in CALLS.splitlines() if line for source in line.split("; ")]


def operation_of(source: str) -> str | None:
    """The name of the outermost operation, or None for an operator or square brackets."""
    match ast.parse(source, mode="eval").body:
        case (
            ast.Call(ast.Call(ast.Name("stepping"), [ast.Attribute(attr=name)]))
            | ast.Call(ast.Call(ast.Attribute(attr=name)) | ast.Attribute(attr=name))
            | ast.Attribute(attr=name)
        ):
            return name
    return None


def _weights(m: Any) -> list[Any]:
    weights = [m.nn.Parameter(each.clone()) for each in _value(m, "x").chunk(4)]
    for weight, grad in zip(weights, _value(m, "y").chunk(4)):
        weight.grad = grad.clone()
    return weights


@cache
def _value(m: Any, name: str) -> Any:
    if name in OPERANDS:
        return m.from_numpy(OPERANDS[name](np.random.default_rng(list(name.encode()))))
    others = {
        "m": lambda: m,
        "nn": lambda: m.nn,
        "F": lambda: m.nn.functional,
        "rnn": lambda: m.nn.utils.rnn,
        "optim": lambda: m.optim,
        "array": lambda: _value(m, "x").numpy(),
        "numbers": lambda: _value(m, "u").tolist(),
        "sequences": lambda: [_value(m, "nodes")[:length] for length in range(282, 218, -1)],
        "lengths": lambda: [32 - row // 16 for row in range(256)],
        "packed": lambda: m.nn.utils.rnn.pack_sequence(_value(m, "sequences")),
        "weights": partial(_weights, m),
        "stepping": lambda: lambda optimizer, **options: optimizer(_weights(m), **options).step,
    }
    return others[name]()


def step_of(m: Any, source: str) -> Callable[[], Any]:
    """The call, ready to be timed on this library."""
    call = ast.parse(source, mode="eval").body
    scope = {node.id: _value(m, node.id) for node in ast.walk(call) if isinstance(node, ast.Name)}
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Call):
        scope["made"], call.func = eval(ast.unparse(call.func), scope), ast.Name("made")
    return eval(f"lambda: {ast.unparse(call)}", scope)
