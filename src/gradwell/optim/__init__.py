"""Optimisers, as in `torch.optim`. `lr_scheduler` and `swa_utils` are imported on first use."""

from gradwell.core.namespaces import attribute_finder, name_modules_after_classes
from gradwell.optim.adafactor import Adafactor
from gradwell.optim.adam import Adam, AdamW
from gradwell.optim.adam_variants import Adamax, NAdam, RAdam
from gradwell.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from gradwell.optim.asgd import ASGD
from gradwell.optim.lbfgs import LBFGS
from gradwell.optim.muon import Muon
from gradwell.optim.optimizer import Optimizer
from gradwell.optim.sgd import SGD

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam",
    "Optimizer", "RAdam", "RMSprop", "Rprop",
]  # fmt: skip

__getattr__ = attribute_finder(__name__)

name_modules_after_classes(
    __name__,
    adadelta=Adadelta, adagrad=Adagrad, adamax=Adamax, adamw=AdamW, nadam=NAdam, radam=RAdam, rmsprop=RMSprop,
    rprop=Rprop,
)  # fmt: skip
