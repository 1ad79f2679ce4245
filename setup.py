"""Builds the compiled kernel. It is optional: without a compiler, amr runs on its Python twin."""

from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "amr._kernel.compiled",
    ["src/amr/_kernel/compiled.pyx"],
    depends=glob("src/amr/_kernel/*.pxi"),
    extra_compile_args=["-O3", "-fno-strict-aliasing"],
    optional=True,
)
setup(ext_modules=[kernel])
