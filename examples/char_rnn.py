"""A character RNN that learns the names in Python's standard library, and then invents some.

The names differ in length, so each batch is packed, and no step is spent on padding.
"""

import random
import sys

import gradwell as gw
import gradwell.nn.functional as F
from gradwell import nn
from gradwell.nn.utils.rnn import pack_sequence

NAMES = sorted(name for name in sys.stdlib_module_names if name.isalpha() and name.islower())
ALPHABET = ["\n", *sorted(set("".join(NAMES)))]  # a newline comes before and after each name


class CharRNN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(ALPHABET), 32)
        self.gru = nn.GRU(32, width)
        self.head = nn.Linear(width, len(ALPHABET))

    def loss(self, names: list[str]) -> gw.Tensor:
        """The cross-entropy of each character, given those before it."""
        codes = [gw.tensor([ALPHABET.index(each) for each in f"\n{name}\n"]) for name in names]
        pairs = pack_sequence([gw.stack([each[:-1], each[1:]], 1) for each in codes], enforce_sorted=False)
        given, following = pairs.data.unbind(1)
        states, _ = self.gru(pairs._replace(data=self.embedding(given)))
        return F.cross_entropy(self.head(states.data), following)

    @gw.no_grad()
    def invent(self, temperature: float = 0.8, longest: int = 20) -> str:
        code, state, name = gw.tensor([0]), None, ""
        while len(name) < longest:
            output, state = self.gru(self.embedding(code), state)
            code = gw.multinomial((self.head(output[0]) / temperature).softmax(0), 1)
            if code == 0:
                break
            name += ALPHABET[code]
        return name


def main(width: int = 96, iterations: int = 300) -> tuple[list[float], list[str]]:
    gw.manual_seed(0)
    batches, model, losses = random.Random(0), CharRNN(width), []
    optimizer = gw.optim.Adam(model.parameters(), lr=0.01)
    for iteration in range(iterations):
        optimizer.zero_grad()
        loss = model.loss(batches.sample(NAMES, 32))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if iteration % 50 == 0:
            print(f"iteration {iteration}: loss {loss:.3f}")
    invented = [model.invent() for _ in range(20)]
    print("new names:", *(name for name in invented if name not in NAMES))
    return losses, invented


if __name__ == "__main__":
    main()
