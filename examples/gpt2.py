"""Continue a text with a pretrained GPT-2: python examples/gpt2.py "Once upon a time"

Each layer keeps the keys and values of the tokens so far, so a new token costs one position's work.
"""

import argparse
import json

from pretrained import model_file
from tokenizers import Tokenizer

import gradwell as gw
from gradwell import nn
from gradwell.nn import functional as F

MODEL = "distilbert/distilgpt2"


class Projection(nn.Module):
    """A linear layer whose weight is stored as GPT-2's files have it: inputs by outputs."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(gw.empty(inputs, outputs)), nn.Parameter(gw.empty(outputs))

    def forward(self, x):
        return F.linear(x, self.weight.T, self.bias)


class Block(nn.Module):
    def __init__(self, width, heads, epsilon):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)
        self.attn = nn.ModuleDict(
            {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}
        )

    def forward(self, x, cache, start):
        batch, length, width = x.shape
        qkv = self.attn.c_attn(self.ln_1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        cache[:, :, :, start : start + length] = qkv[1:]
        keys, values = cache[:, :, :, : start + length]
        mixed = F.scaled_dot_product_attention(qkv[0], keys, values, is_causal=start == 0)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, width, epsilon = config, config["n_embd"], config["layer_norm_epsilon"]
        self.wte, self.wpe = (
            nn.Embedding(config["vocab_size"], width),
            nn.Embedding(config["n_positions"], width),
        )
        self.h = nn.ModuleList(Block(width, config["n_head"], epsilon) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, epsilon)

    def new_cache(self, batch, length):
        """Room for each layer's keys and values."""
        if length > self.config["n_positions"]:
            raise ValueError(f"The model reads {self.config['n_positions']} tokens at most, not {length}.")
        heads = self.config["n_head"]
        return gw.empty(len(self.h), 2, batch, heads, length, self.config["n_embd"] // heads)

    def forward(self, tokens, cache, start=0):
        """The next token's logits. Give it a whole prompt first, and then a token at a time from `start`."""
        assert start == 0 or tokens.shape[1] == 1
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for block, own_cache in zip(self.h, cache):
            x = block(x, own_cache, start)
        return F.linear(self.ln_f(x[:, -1]), self.wte.weight)


def load(source=MODEL):
    with gw.device("meta"):  # no memory yet: the weights will be views of the mapped file
        model = GPT2(json.loads(model_file(source, "config.json").read_bytes()))
    saved = gw.load(model_file(source, "model.safetensors"))
    saved = {key.removeprefix("transformer."): value for key, value in saved.items()}
    model.load_state_dict({key: saved[key] for key in model.state_dict()}, assign=True)  # less stored masks
    return model.eval()


@gw.no_grad()
def generate(model, prompt, count, temperature=0.0, top_k=40):
    """Up to `count` tokens that follow the prompt's. At temperature 0, each is the likeliest."""
    cache, tokens, start = model.new_cache(1, len(prompt) + count), gw.tensor([prompt]), 0
    for _ in range(count):
        logits, start = model(tokens, cache, start), start + tokens.shape[1]
        if temperature:
            best, candidates = logits.topk(top_k)
            tokens = candidates.gather(1, gw.multinomial((best / temperature).softmax(1), 1))
        else:
            tokens = logits.argmax(1, keepdim=True)
        if tokens.item() == model.config["eos_token_id"]:
            return
        yield tokens.item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest token")
    options = parser.parse_args(arguments)
    model = load(options.model)
    tokenizer = Tokenizer.from_file(str(model_file(options.model, "tokenizer.json"))).compile()
    prompt = tokenizer.encode(options.prompt).ids or [model.config["bos_token_id"]]
    print(
        options.prompt + tokenizer.decode(list(generate(model, prompt, options.tokens, options.temperature)))
    )


if __name__ == "__main__":
    main()
