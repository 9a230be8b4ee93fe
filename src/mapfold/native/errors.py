"""The exceptions of the kernel language, and the codes with which compiled functions return them."""

# A compiled function returns a pointer as its error: null, one of these codes, or the message of a `KernelError`.
PYTHON_ERROR_CODE = 1
GUARD_ERROR_CODE = 2


class KernelCompileError(Exception):
    """A kernel uses a construct or a type outside the kernel language."""


class KernelError(Exception):
    """A kernel failed an assertion or a bounds check, or divided by zero. No kernel can catch this."""


class GuardError(Exception):
    """A kernel does not handle its input. Raising and catching this in kernels costs one branch."""
