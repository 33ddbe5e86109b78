"""What `import torch` finds under `gradwell run`. It puts Gradwell in its own place."""

from gradwell.aliasing import stand_in_for_torch

stand_in_for_torch()
