import math
import runpy
from collections import Counter
from pathlib import Path


def test_the_character_rnn_learns_more_than_letter_frequencies(sweep):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "char_rnn.py"))
    losses, invented = example["main"](**{} if sweep else {"width": 64, "iterations": 60})
    counts = Counter("\n".join(example["NAMES"]))
    entropy = -sum(count * math.log(count / counts.total()) for count in counts.values()) / counts.total()
    assert max(losses[-5:]) < 0.8 * entropy
    assert 3 < sum(map(len, invented)) / len(invented) < 12
