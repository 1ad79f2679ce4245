"""Pairs to runs and back. `kernel` is the compiled module or, failing that, its Python twin."""

import os
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or os.environ.get("AMR_KERNEL") == "python":
    from amr._kernel.pure import kernel
elif find_spec("amr._kernel.table.compiled"):
    from amr._kernel.table import compiled as kernel
else:
    from amr._kernel.pure import kernel

    warnings.warn(
        "amr was installed without its compiled kernel and will be many times slower. Install a C "
        "compiler and reinstall it, or set AMR_KERNEL=python to accept this.",
        RuntimeWarning,
        stacklevel=2,
    )

KERNEL_NAME = "python" if ".pure." in kernel.__name__ else "compiled"
# For fast paths with no twin. `compiled` is taken: old pickles import a module of that name here.
compiled_kernel: Any = kernel if KERNEL_NAME == "compiled" else None

__all__ = ["KERNEL_NAME", "compiled_kernel", "kernel"]
