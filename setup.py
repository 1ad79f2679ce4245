"""Builds the compiled kernel. It is optional: without a compiler, amr runs on its Python twin."""

import os
from glob import glob

from setuptools import Extension, setup

flags = os.environ.get("AMR_CFLAGS", "-O3 -g0").split()
setup(
    ext_modules=[
        Extension(
            f"amr._kernel.{name}.compiled",
            [f"src/amr/_kernel/{name}/compiled.pyx"],
            depends=glob(f"src/amr/_kernel/{name}/*.pxi"),
            extra_compile_args=["-fno-strict-aliasing", *flags],
            extra_link_args=flags,
            optional=True,
        )
        for name in ("table", "tokeniser")
    ]
)
