"""What a package's build runs in place of `cc` and `c++`: `cross_cc.py cc|c++ ARGUMENT...`.

The build believes that it compiles for this machine. So the options that only make sense there are dropped.
"""

import re
import subprocess
import sys
import sysconfig
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import symbols
import toolchain

# Options for this machine's processor, linker or debugger, and its folders of headers and libraries.
_HOST_OPTION = re.compile(
    r"-m.*|-g(\d|gdb|dwarf.*)?|-pthread|-rdynamic|-static-lib.*|-Wl,(?!--version|--(no-)?whole-archive$).*"
    r"|-f(lto|cf-protection|stack-protector|stack-clash|no-plt|PIE).*"
    rf"|-(I|L|isystem)(/usr(/local)?/(include|lib\w*)|{re.escape(sysconfig.get_path('include'))})(/.*)?"
)
# Parts of libc and libc++, which the runtime has.
_RUNTIME_LIBRARY = re.compile(r"-l(c|m|dl|rt|util|pthread|atomic|gcc|stdc\+\+|c\+\+|python3.*)")
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C)")
_LINKER_INPUT = re.compile(r"[^-].*\.(o|obj|a)|-[lL].+|-Wl,--(no-)?whole-archive")


def main(driver: str, arguments: list[str]) -> int:
    arguments = [it for it in arguments if not (_HOST_OPTION.fullmatch(it) or _RUNTIME_LIBRARY.fullmatch(it))]
    if "-Wl,--version" in arguments:
        return subprocess.call([toolchain.ZIG, "wasm-ld", "--version"])
    has_input = any(_SOURCE.fullmatch(it) or _LINKER_INPUT.fullmatch(it) for it in arguments)
    if has_input and {"-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"}.isdisjoint(arguments):
        return _link(driver, arguments)
    return _compile(driver, arguments)


def _compile(driver: str, arguments: list[str]) -> int:
    # setuptools gives C++ files to `cc` too.
    cxx = driver == "c++" or any(_SOURCE.fullmatch(it) and not it.endswith(".c") for it in arguments)
    options = ["--driver-mode=g++"] if driver == "c++" else []
    options += ["-Qunused-arguments", f"-ffile-prefix-map={Path.cwd()}=."]
    return subprocess.call([*toolchain.compiler(cxx=cxx), *options, *arguments])


def _link(driver: str, arguments: list[str]) -> int:
    """Links an extension module, or one of the programs with which a build tests for a function."""
    output = "a.out"
    if "-o" in arguments:
        at = arguments.index("-o")
        output, arguments = arguments[at + 1], arguments[:at] + arguments[at + 2 :]
    inputs = [it.removeprefix("-Wl,") for it in arguments if _LINKER_INPUT.fullmatch(it)]
    sources = [it for it in arguments if _SOURCE.fullmatch(it)]
    options = [it for it in arguments if not _LINKER_INPUT.fullmatch(it) and it not in (*sources, "-shared")]
    if "-shared" in arguments:
        linker = toolchain.shared_linker()
    else:
        linker = [*toolchain.linker(), "--no-entry", "--no-gc-sections"]
        linker.append(f"--allow-undefined-file={symbols.runtime_list()}")
    with TemporaryDirectory() as temporary:
        objects = [f"{temporary}/{index}.o" for index in range(len(sources))]
        for source, target in zip(sources, objects, strict=True):
            if status := _compile(driver, [*options, "-c", source, "-o", target]):
                return status
        return subprocess.call([*linker, *objects, *inputs, _throw_library(), "-o", output])


def _throw_library() -> Path:
    source = Path(__file__).with_name("throw.c")

    def build(folder: Path) -> None:
        options = ["-O2", "-std=c23", "-fvisibility=hidden", "-c", str(source), "-o", "throw.o"]
        subprocess.check_call([*toolchain.compiler(), *options], cwd=folder)
        subprocess.check_call([toolchain.ZIG, "ar", "rcs", "libthrow.a", "throw.o"], cwd=folder)

    return toolchain.cached(f"throw-{zlib.crc32(source.read_bytes())}", build) / "libthrow.a"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
