"""PyTorch's `func`: transforms that take a function and give another. They compose in any order."""

from gradwell.func.derivatives import grad, grad_and_value, jvp, vjp
from gradwell.func.jacobians import hessian, jacfwd, jacrev
from gradwell.func.modules import functional_call, stack_module_state
from gradwell.ops.batching.mapping import vmap

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "stack_module_state",
    "vjp", "vmap",
]  # fmt: skip
