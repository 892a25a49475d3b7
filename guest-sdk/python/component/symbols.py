"""The symbols that WebAssembly shared libraries need and offer.

componentize-py refuses to link a module that needs what no library has. Finding that out beforehand lets
the error name the package.
"""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import toolchain

_CUSTOM_SECTION, _IMPORT_SECTION, _EXPORT_SECTION = 0, 2, 7
_FUNCTION, _TABLE, _MEMORY = 0, 1, 2
_IMPORT_INFO, _WEAK = 4, 1
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

# What the linker itself defines. It also brings a libdl.
_FROM_LINKER = (
    "memory __indirect_function_table __memory_base __table_base __stack_pointer __stack_low __stack_high "
    "__heap_base __heap_end dlopen dlsym dlclose dlerror"
)


class _Reader:
    """A cursor over the numbers, names and sections of WebAssembly's binary format."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def number(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    def sized(self) -> bytes:
        length = self.number()
        self.position += length
        return self.data[self.position - length : self.position]

    def name(self) -> str:
        return self.sized().decode(errors="replace")

    def sections(self, wanted: int) -> Iterator["_Reader"]:
        while self.position < len(self.data):
            kind, content = self.number(), self.sized()
            if kind == wanted:
                yield _Reader(content)


def is_shared_library(content: bytes) -> bool:
    """Whether this is a WebAssembly module whose first section is `dylink.0`."""
    return re.match(rb"\0asm\x01\0\0\0\0[\x80-\xff]{0,4}[\0-\x7f]\x08dylink\.0", content) is not None


def offered(library: bytes) -> set[str]:
    names = set()
    for exports in _sections(library, _EXPORT_SECTION):
        for _ in range(exports.number()):
            name, _kind, _index = exports.name(), exports.number(), exports.number()
            names.add(name)
    return names


def needed(library: bytes) -> set[str]:
    """What other libraries must offer. Weak symbols and WASI's own functions are left out."""
    names = set()
    for imports in _sections(library, _IMPORT_SECTION):
        for _ in range(imports.number()):
            module, name = imports.name(), imports.name()
            _skip_import_type(imports)
            if module in ("env", "GOT.mem", "GOT.func"):
                names.add(name)
    return names - _weak(library)


def in_runtime() -> set[str]:
    """What CPython, libc and libc++ offer."""
    return set(runtime_list().read_text().split())


def runtime_list() -> Path:
    """A file with one line for each symbol of `in_runtime`."""
    return toolchain.cached("symbols", _list_runtime) / "symbols.txt"


def _list_runtime(folder: Path) -> None:
    """Writes the runtime's symbols to `symbols.txt`.

    componentize-py embeds the runtime's libraries in its own shared library, each as one Zstandard frame.
    """
    # Imported here, because every run of the compiler loads this module.
    import zstandard  # type: ignore[import-not-found]

    tool = (files("componentize_py") / "componentize_py.abi3.so").read_bytes()
    names = set(_FROM_LINKER.split())
    for frame in re.finditer(re.escape(_ZSTD_MAGIC), tool):
        try:
            content = zstandard.ZstdDecompressor().decompressobj().decompress(tool[frame.start() :])
        except zstandard.ZstdError:
            continue  # The four bytes were there by chance.
        if is_shared_library(content):
            names |= offered(content)
    (folder / "symbols.txt").write_text("\n".join(sorted(names)))


def _sections(library: bytes, kind: int) -> Iterator[_Reader]:
    return _Reader(library[8:]).sections(kind)


def _skip_import_type(imports: _Reader) -> None:
    kind = imports.number()
    if kind == _TABLE:
        imports.number()
    if kind in (_TABLE, _MEMORY):
        has_maximum = imports.number() & 1
        count = 1 + has_maximum
    else:
        count = 1 if kind == _FUNCTION else 2
    for _ in range(count):
        imports.number()


def _weak(library: bytes) -> set[str]:
    dylink = next(_sections(library, _CUSTOM_SECTION))
    dylink.name()
    names = set()
    for info in dylink.sections(_IMPORT_INFO):
        for _ in range(info.number()):
            _module, name, flags = info.name(), info.name(), info.number()
            if flags & _WEAK:
                names.add(name)
    return names
