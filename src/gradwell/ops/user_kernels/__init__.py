"""`gw.kernel`: a user's function in the kernel language, as an operation on tensors."""

from gradwell.compiler.errors import KernelError
from gradwell.compiler.language import gradient_of, parallel
from gradwell.compiler.small import Mat as mat
from gradwell.compiler.small import Vec as vec
from gradwell.ops.user_kernels.calls import kernel

__all__ = ["KernelError", "gradient_of", "kernel", "mat", "parallel", "vec"]
