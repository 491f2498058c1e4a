"""Builds the fast path's compiled twin. Without a C compiler the install goes on in pure Python."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension("streamfsm.fastpath._compiled", ["streamfsm/fastpath/_compiled.pyx"], optional=True)
    ]
)
