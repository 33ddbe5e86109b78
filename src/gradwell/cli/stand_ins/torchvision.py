"""What `import torchvision` finds under `gradwell run`. It puts `gradwell.vision` in its own place."""

from gradwell.aliasing import stand_in_for_torchvision

stand_in_for_torchvision()
