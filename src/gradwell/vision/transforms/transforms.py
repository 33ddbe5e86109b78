"""All the transforms, under the path that torchvision has for them."""

from gradwell.vision.transforms.autoaugment import *
from gradwell.vision.transforms.color import *
from gradwell.vision.transforms.containers import *
from gradwell.vision.transforms.conversion import *
from gradwell.vision.transforms.functional import InterpolationMode as InterpolationMode
from gradwell.vision.transforms.sizing import *
from gradwell.vision.transforms.warping import *
