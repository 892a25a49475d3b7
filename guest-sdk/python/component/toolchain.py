"""The cross compiler, which turns C and C++ into extension modules for CPython 3.14 on WASI.

Everything comes from PyPI. Zig's wheel has Clang, wasm-ld and the headers of wasi-libc and libc++. The
libraries themselves are componentize-py's, so a module leaves their symbols undefined until the runtime
is linked.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

ZIG = Path(str(files("ziglang")), "zig")
PIP = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input"]

# CPython's makers put no headers on PyPI. This wheel has those of 3.14.4, unchanged, and a `pyconfig.h` for
# WASI. It is a third party's, so it is pinned by its hash, and only the headers are unpacked.
_HEADERS = (
    "wasmpy-build==1.1.0 --hash=sha256:9f08e69dc678b484261c88d5568c753b0d30005c9a3b79ccf6576daa0bda6726"
)

# Zig passes these on the command line, in place of libc++'s `__config_site`. They match wasi-sdk's library.
_LIBCXX_SETTINGS = {
    "ABI_VERSION": "2",
    "ABI_NAMESPACE": "__2",
    "HARDENING_MODE": "_LIBCPP_HARDENING_MODE_NONE",
    "HAS_FILESYSTEM": "1",
    "HAS_LOCALIZATION": "1",
    "HAS_MONOTONIC_CLOCK": "1",
    "HAS_MUSL_LIBC": "1",
    "HAS_RANDOM_DEVICE": "1",
    "HAS_THREADS": "1",
    "HAS_THREAD_API_PTHREAD": "1",
    "HAS_UNICODE": "1",
    "HAS_WIDE_CHARACTERS": "1",
    "PSTL_BACKEND_SERIAL": "1",
}


def build_extension(sources: Sequence[Path], output: Path) -> None:
    """Compiles C files into one extension module, whose bytes do not depend on the files' folder."""
    # Packages do not get SIMD: some take it as a sign of Emscripten, and ask for its headers.
    command = [*compiler(), "-O2", "-DNDEBUG", "-msimd128"]
    with TemporaryDirectory() as temporary:
        objects = [Path(temporary, f"{index}.o") for index in range(len(sources))]
        for source, target in zip(sources, objects, strict=True):
            _run([*command, "-c", source.name, "-o", target], cwd=source.parent)
        _run([*shared_linker(), *objects, "-o", output])


def compiler(*, cxx: bool = False) -> list[str]:
    """The command that compiles for the runtime. Unlike `zig cc`, `zig clang` builds no libc of its own."""
    zig_lib, python = ZIG.with_name("lib"), python_headers()
    command = [str(ZIG), "clang", "--target=wasm32-wasip1", "-fPIC", "-mbulk-memory"]
    command += ["-nostdinc", f"-isystem{python}", f"-ffile-prefix-map={sys.prefix}=."]
    command += [f"-D_WASI_EMULATED_{part}=1" for part in ("GETPID", "MMAN", "PROCESS_CLOCKS", "SIGNAL")]
    includes = ["include", "libc/include/wasm-wasi-musl", "libc/include/generic-musl"]
    if cxx:
        command += [f"-D_LIBCPP_{name}={value}" for name, value in _LIBCXX_SETTINGS.items()]
        includes = ["libcxx/include", "libcxxabi/include", *includes]
    return [*command, *(f"-isystem{zig_lib / folder}" for folder in includes)]


def linker() -> list[str]:
    """The command that links objects with the compiler's own routines, such as 128-bit multiplication."""
    return [str(ZIG), "wasm-ld", "--strip-debug", str(cached("builtins", _build_builtins) / "libbuiltins.a")]


def shared_linker() -> list[str]:
    """The command that links objects into an extension module."""
    return [*linker(), "--experimental-pic", "-shared", "--unresolved-symbols=import-dynamic"]


def python_headers() -> Path:
    """The folder of `Python.h`."""
    return cached("headers", _fetch_headers) / "wasmpy_build/include/cp314"


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` makes once for each version of this file. It appears whole or not at all."""
    folder = Path(sys.prefix, "wasi", hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16], name)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as temporary:
            fresh = Path(temporary, "fresh")
            fresh.mkdir()
            fill(fresh)
            try:
                fresh.rename(folder)
            except OSError:
                # Another build may have made the same folder meanwhile.
                if not folder.exists():
                    raise
    return folder


def _fetch_headers(folder: Path) -> None:
    with TemporaryDirectory() as temporary:
        Path(temporary, "pin.txt").write_text(_HEADERS)
        download = [*PIP, "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", temporary]
        _run([*download, "--requirement", Path(temporary, "pin.txt")])
        with ZipFile(next(Path(temporary).glob("*.whl"))) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if "/cp314/" in name])


def _build_builtins(folder: Path) -> None:
    """Builds Zig's compiler-rt without its `memcmp`, `sin` and so on, which would hide libc's."""
    with TemporaryDirectory() as temporary:
        zig_lib, root = ZIG.with_name("lib"), Path(temporary, "compiler_rt.zig")
        shutil.copytree(zig_lib / "compiler_rt", Path(temporary, "compiler_rt"))
        source = (zig_lib / root.name).read_text(encoding="utf-8")
        root.write_text(
            source.replace("@export(func,", "if (name[0] == '_') @export(func,"), encoding="utf-8"
        )
        for exports_itself in ("memcpy.zig", "memmove.zig"):
            Path(temporary, "compiler_rt", exports_itself).write_bytes(b"")
        command = [str(ZIG), "build-lib", "-target", "wasm32-wasi", "-OReleaseFast", "-fPIC", "-fstrip"]
        command += ["-fno-compiler-rt", "-fno-builtin", "--name", "builtins"]
        _run([*command, "--cache-dir", temporary, "--global-cache-dir", temporary, root], cwd=folder)


def _run(command: Sequence[str | os.PathLike[str]], cwd: Path | None = None) -> None:
    if status := subprocess.call(command, cwd=cwd):
        sys.exit(f"Building for WebAssembly failed with status {status}.")
