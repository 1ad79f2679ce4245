"""Builds the compiled kernel. It is optional: without a compiler, amr runs on its Python twin."""

import os
from glob import glob

from setuptools import Extension, setup

flags = os.environ.get("AMR_CFLAGS", "-O3 -g0").split()
tokeniser_parts = glob("src/amr/_kernel/tokeniser_*.pxi")
kernel_parts = sorted(set(glob("src/amr/_kernel/*.pxi")) - set(tokeniser_parts))
setup(
    ext_modules=[
        Extension(
            f"amr._kernel.{name}",
            [f"src/amr/_kernel/{name}.pyx"],
            depends=parts,
            extra_compile_args=["-fno-strict-aliasing", *flags],
            extra_link_args=flags,
            optional=True,
        )
        for name, parts in [("compiled", kernel_parts), ("compiled_tokeniser", tokeniser_parts)]
    ]
)
