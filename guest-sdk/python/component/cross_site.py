"""Runs as a package's build backend starts, and makes its Python report WASI's platform.

A `setup.py` that saw `x86_64` would choose source files and options for that processor. Meson's backend
would refuse a package that asks for a newer Python than this machine's, though the runtime is new enough.
"""

import os
import platform

os.environ["_PYTHON_HOST_PLATFORM"] = "wasi-0.0.0-wasm32"
platform.machine = platform.processor = lambda: "wasm32"
platform.python_version = lambda: "3.14.0"
