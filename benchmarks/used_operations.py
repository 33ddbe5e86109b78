"""Which operations the example programs use, by the names in their source."""

import ast
from pathlib import Path

import gradwell as gw

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ("examples/*.py", "tests/programs/scripts/*.py")

# What karpathy/nanoGPT and the word_language_model of pytorch/examples use. They aren't part of this project.
ELSEWHERE = """
    AdamW Dropout Embedding GELU GRU LSTM LayerNorm Linear LongTensor MultiheadAttention NLLLoss RNN Tensor
    Transformer TransformerEncoderLayer add_ arange cat clip_grad_norm_ contiguous copy_ cos cpu cross_entropy
    detach div dropout exp fill_ float from_numpy gelu item layer_norm log log_softmax long masked_fill mean
    multinomial narrow new_zeros normal_ ones randint relu scaled_dot_product_attention sin softmax split sqrt
    squeeze stack t tensor to tolist topk transpose tril type uniform_ unsqueeze view zero_ zeros zeros_
"""

# Names in the programs that compute nothing on a tensor's elements themselves.
NOT_OPERATIONS = """
    Identity LBFGS Module ModuleDict ModuleList Parameter Sequential backward calculate_gain compile cuda data
    device dim dtype function grad inference_mode is_tensor kernel load manual_seed mat no_grad numel parallel
    requires_grad requires_grad_ save shape size vec vmap
"""
# In the programs these are a module, methods of a kernel's small matrices, and other libraries' names.
LOOKALIKES = "fft det dot asarray new uniform"


def _is_public(name: str) -> bool:
    nn = gw.nn
    homes = gw, gw.Tensor, gw.fft, gw.linalg, gw.optim, nn, nn.functional, nn.init, nn.utils, nn.utils.rnn
    found = [getattr(home, name, None) for home in homes if not name.startswith("_") and name in dir(home)]
    return any(callable(each) or isinstance(each, property) for each in found)


def used_operations() -> set[str]:
    """A name counts whatever it is looked up on, so this may hold more than the programs really call."""
    names = set(ELSEWHERE.split())
    for path in (path for pattern in PROGRAMS for path in ROOT.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute | ast.alias):
                names.add(node.attr if isinstance(node, ast.Attribute) else node.name)
    return set(filter(_is_public, names)) - {*NOT_OPERATIONS.split(), *LOOKALIKES.split()}
