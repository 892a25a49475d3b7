"""Installs a job's dependencies for CPython 3.14 on WASI.

Each package comes from the first of: a wheel that the project supplies, a pure wheel, its source.
"""

import csv
import io
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import causes
import supplied_wheels
import symbols
from causes import UnusableError
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from resolver import Pin, ResolutionError, resolve
from source_builds import build_wheel
from toolchain import PIP

_EXTENSION_SUFFIX = ".cpython-314-wasm32-wasi.so"


def install(requirements: Sequence[str], wheels: Path, folder: Path) -> None:
    """Fills the empty `folder`, or exits with the reason why it cannot. `wheels` need not exist."""
    if not requirements:
        return
    with TemporaryDirectory() as temporary:
        try:
            wanted = [Requirement(text) for text in requirements]
            supplied = supplied_wheels.find(wanted, wheels)
            stand_ins = {name: supplied_wheels.stand_in(it, Path(temporary)) for name, it in supplied.items()}
        except (InvalidRequirement, InvalidWheelFilename, OSError) as error:
            sys.exit(f"The job's dependencies cannot be read.\n{error}")
        for requirement in filter(supplied_wheels.named_by, wanted):
            requirement.url = None
        constraints = {name: f"{name} @ {path.as_uri()}" for name, path in stand_ins.items()}
        _install_newest_usable([str(it) for it in wanted], constraints, supplied, folder)


def pure_entries(folder: Path) -> list[Path]:
    """The top-level files and folders of those distributions that have no extension modules."""
    native = set()
    for distribution in distributions(path=[str(folder)]):
        paths = distribution.files or []
        if any(path.name.endswith(_EXTENSION_SUFFIX) for path in paths):
            native |= {path.parts[0] for path in paths}
    return sorted(entry for entry in folder.iterdir() if entry.name not in native)


def _install_newest_usable(
    requirements: Sequence[str], constraints: dict[str, str], supplied: dict[str, Path], folder: Path
) -> None:
    """Installs the newest releases that work on WASI.

    If a pure package has an unusable dependency, this tries the package's older releases. For example,
    pydantic 2 needs Rust and pydantic 1 does not.
    """
    wheels_only: list[str] = []
    first_refusal = None
    while True:
        try:
            pins = resolve(requirements, list(constraints.values()), wheels_only)
        except ResolutionError as error:
            sys.exit(first_refusal or f"The job's dependencies cannot be resolved.\n{error}")
        with TemporaryDirectory() as temporary:
            refused = _install_all(pins, supplied, Path(temporary), folder)
        if refused is None:
            return
        pin, cause = refused
        first_refusal = first_refusal or _refusal(pin, cause)
        pure = [it.name for it in pins if it.has_pure_wheel]
        if pin.name in supplied or not pin.needed_by or not set(pin.needed_by) <= set(pure):
            sys.exit(first_refusal)
        parents = ", ".join(pin.needed_by)
        print(f"{pin.name} cannot work in a job. Trying older releases of {parents}.", file=sys.stderr)
        constraints[pin.name] = f"{pin.name}<0"
        wheels_only += pure


def _install_all(
    pins: Sequence[Pin], supplied: dict[str, Path], scratch: Path, folder: Path
) -> tuple[Pin, UnusableError] | None:
    """Installs all the pins. If one cannot work, returns it with the cause and leaves `folder` empty."""
    staged = scratch / "staged"
    staged.mkdir()
    pure = [pin for pin in pins if pin.has_pure_wheel and pin.name not in supplied]
    ready = _download(pure, scratch / "downloaded")
    # Direct dependencies come first: if one is unusable, trying other versions cannot remove it.
    for pin in sorted(pins, key=lambda it: bool(it.needed_by)):
        try:
            if pin.name in supplied:
                wheel = _check_fit(supplied[pin.name])
            else:
                wheel = ready.get(pin.name) or _from_source(pin, scratch / "built")
            _unpack(wheel, staged)
        except UnusableError as cause:
            return pin, cause
    shutil.copytree(staged, folder, dirs_exist_ok=True)
    return None


def _download(pins: Sequence[Pin], folder: Path) -> dict[str, Path]:
    """Downloads the pins' pure wheels, and returns them by package name."""
    command = [*PIP, "download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.14"]
    command += ["--platform=any", f"--dest={folder}", "--", *(str(pin.requirement) for pin in pins)]
    if pins and subprocess.call(command):
        sys.exit("The job's dependencies cannot be downloaded.")
    return {parse_wheel_filename(path.name)[0]: path for path in folder.glob("*.whl")}


def _check_fit(wheel: Path) -> Path:
    if not supplied_wheels.fits(wheel):
        raise UnusableError(
            f"its wheel, {wheel.name}, is for another platform or Python.\n"
            "The name of one that fits ends like cp314-cp314-wasi_0_0_0_wasm32.whl"
        )
    return wheel


def _from_source(pin: Pin, scratch: Path) -> Path:
    if pin.source is None:
        raise UnusableError("it has no pure wheel and no source. A wheel for WASI belongs in `wheels/`")
    return build_wheel(pin.requirement, pin.source, scratch)


def _unpack(wheel: Path, folder: Path) -> None:
    """Unpacks a wheel. Unlike pip, it adds nothing machine-specific, such as scripts or the wheel's path."""
    files = _read_wheel(wheel)
    libraries = {name: content for name, content in files.items() if name.endswith(".so")}
    modules = {name: content for name, content in libraries.items() if symbols.is_shared_library(content)}
    # A pure wheel may carry native libraries that it does not need.
    if (native := libraries.keys() - modules) and not wheel.name.endswith("-any.whl"):
        raise UnusableError(f"it has a module, {min(native)}, that is not a WebAssembly shared library")
    if modules:
        _check_symbols(modules)
    for name in modules:
        files[re.sub(r"(\.[^./]+)?\.so$", _EXTENSION_SUFFIX, name)] = files.pop(name)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_record = re.fullmatch(r"[^/]+\.dist-info/RECORD", name)
        path.write_bytes(_record(sorted(files)) if is_record else content)


def _check_symbols(modules: dict[str, bytes]) -> None:
    try:
        available = symbols.in_runtime().union(*map(symbols.offered, modules.values()))
        for name, content in modules.items():
            if missing := symbols.needed(content) - available:
                raise UnusableError(causes.of_missing_symbols(name, missing))
    except IndexError as error:
        raise UnusableError("one of its extension modules is damaged") from error


def _read_wheel(wheel: Path) -> dict[str, bytes]:
    """The files that belong on `sys.path`, by their paths there."""
    files = {}
    try:
        with ZipFile(wheel) as archive:
            for member in archive.infolist():
                name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
                if name.startswith("/") or ".." in name.split("/"):
                    raise UnusableError(f"its wheel has a file outside the package, {member.filename}")
                if not member.is_dir() and not re.match(r"[^/]+\.data/", name):
                    files[name] = archive.read(member)
    except BadZipFile as error:
        raise UnusableError(f"its wheel is damaged: {error}") from error
    return files


def _record(names: Sequence[str]) -> bytes:
    """A distribution's list of its files. Their hashes and sizes are optional."""
    text = io.StringIO()
    csv.writer(text).writerows((name, "", "") for name in names)
    return text.getvalue().encode()


def _refusal(pin: Pin, cause: UnusableError) -> str:
    package = pin.name if pin.requirement.url else str(pin.requirement)
    needed_by = f" (needed by {', '.join(pin.needed_by)})" if pin.needed_by else ""
    return f"The package {package}{needed_by} cannot work in a job: {cause}"
