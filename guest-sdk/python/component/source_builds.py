"""Builds a package's source distribution with the cross compiler.

pip runs the package's own build on this machine's Python, with `cross_cc.py` as its compiler. So the wheel
and its extension modules are named for that Python, although they are WebAssembly for CPython 3.14.
"""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import causes
import symbols
import toolchain
from packaging.requirements import Requirement

_HERE = Path(__file__).parent
# The files besides `toolchain.py` that decide what a build gives.
_RECIPE = ("source_builds.py", "cross_cc.py", "cross_site.py", "throw.c")
# These would lead the compiler to this machine's headers and libraries.
_HOST_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH")
# pip has no way to give a build backend settings of its own, and must itself see this machine as it is, to
# choose the build's tools. So a `.pth` file in our environment runs `cross_site.py` in the backend alone.
_START_HOOK = (
    "import os; '_PYPROJECT_HOOKS_BUILD_BACKEND' in os.environ and 'SHUFFLEBOX_CROSS_SITE' in os.environ"
    " and __import__('runpy').run_path(os.environ.pop('SHUFFLEBOX_CROSS_SITE'))\n"
)
_MESON_CROSS_FILE = f"""
[binaries]
c = 'wasi-cc'
cpp = 'wasi-c++'
ar = 'wasi-ar'
python = {sys.executable!r}

[host_machine]
system = 'wasi'
cpu_family = 'wasm32'
cpu = 'wasm32'
endian = 'little'

[properties]
needs_exe_wrapper = true
longdouble_format = 'IEEE_QUAD_LE'
"""


def build_wheel(requirement: Requirement, source: str, scratch: Path) -> Path:
    """Builds a wheel from source, and returns its path.

    A release from an index is built once and cached. A URL's content may change, so it is built in `scratch`
    every time.
    """
    if requirement.url:
        folder = scratch / requirement.name
        _build(requirement, source, folder)
    else:
        name = f"wheels-{_recipe_digest()}/{requirement}"
        folder = toolchain.cached(name, lambda fresh: _build(requirement, source, fresh))
    return next(folder.glob("*.whl"))


def _recipe_digest() -> str:
    return hashlib.sha256(b"".join((_HERE / name).read_bytes() for name in _RECIPE)).hexdigest()[:16]


def _build(requirement: Requirement, source: str, folder: Path) -> None:
    """Runs `pip wheel` on the source's URL.

    Given only a name, pip would skip a release that requires a newer Python than its own.
    """
    print(f"Building {requirement} from source", file=sys.stderr, flush=True)
    log = Path(sys.prefix, "logs", f"{requirement.name}.log")
    log.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as temporary, log.open("wb") as output:
        tools = Path(temporary)
        (tools / "refused.txt").write_text("".join(f"{tool}<0\n" for tool in causes.REFUSED_BUILD_TOOLS))
        command = [*toolchain.PIP, "wheel", "--verbose", "--no-deps", f"--no-binary={requirement.name}"]
        # The resolver has checked Requires-Python against the runtime's version.
        command += ["--ignore-requires-python", f"--build-constraint={(tools / 'refused.txt').as_uri()}"]
        # Only Meson's backend reads this setting.
        (tools / "meson.ini").write_text(_MESON_CROSS_FILE)
        command.append(f"--config-settings=setup-args=--cross-file={tools / 'meson.ini'}")
        command += [f"--wheel-dir={folder}", f"{requirement.name} @ {source}"]
        environment = _cross_environment(tools)
        status = subprocess.call(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    if status:
        cause = causes.of_failed_build(log.read_text(errors="replace"))
        raise causes.UnusableError(f"{cause}.\nThe build's output is in {log}")


def _cross_environment(tools: Path) -> dict[str, str]:
    """Writes the compiler's commands into `tools`, and gives the variables that make a build use them."""
    # Fill these caches before the compiler needs them, so that their errors are not blamed on the package.
    toolchain.python_headers(), toolchain.linker(), symbols.runtime_list()
    cross_cc = [sys.executable, "-E", "-B", str(_HERE / "cross_cc.py")]
    zig = str(toolchain.ZIG)
    commands = {
        "cc": [*cross_cc, "cc"],
        "c++": [*cross_cc, "c++"],
        "ar": [zig, "ar"],
        "ranlib": [zig, "ranlib"],
    }
    for name, command in commands.items():
        script = tools / f"wasi-{name}"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    # setuptools would otherwise build inside a local project, and mix its files with those of native builds.
    (tools / "setuptools.cfg").write_text(f"[build]\nbuild_base = {tools / 'build'}\n")
    hook = Path(sysconfig.get_path("purelib"), "shufflebox_cross_site.pth")
    if not hook.exists() or hook.read_text() != _START_HOOK:
        hook.write_text(_START_HOOK)
    return {
        **{name: value for name, value in os.environ.items() if name not in _HOST_SEARCH_PATHS},
        **dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O2 -DNDEBUG -fno-strict-overflow"),
        **dict.fromkeys(("CPPFLAGS", "LDFLAGS", "ARCHFLAGS"), ""),
        "PATH": f"{tools}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "CC": "wasi-cc",
        "CXX": "wasi-c++",
        "LDSHARED": "wasi-cc -shared",
        "LDCXXSHARED": "wasi-c++ -shared",
        "AR": "wasi-ar",
        "RANLIB": "wasi-ranlib",
        "PKG_CONFIG_LIBDIR": str(tools),
        "DIST_EXTRA_CONFIG": str(tools / "setuptools.cfg"),
        "SHUFFLEBOX_CROSS_SITE": str(_HERE / "cross_site.py"),
        "SOURCE_DATE_EPOCH": "315532800",
        # pip's cache would take these wheels for native ones, and the other way round.
        "PIP_NO_CACHE_DIR": "1",
    }
