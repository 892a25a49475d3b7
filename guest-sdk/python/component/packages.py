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
from urllib.parse import unquote, urlsplit
from zipfile import BadZipFile, ZipFile

import causes
import symbols
from causes import UnusableError
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from resolver import Pin, ResolutionError, resolve
from source_builds import build_wheel
from toolchain import PIP

_EXTENSION_SUFFIX = ".cpython-314-wasm32-wasi.so"


def install(requirements: Sequence[str], wheels: Path, folder: Path) -> None:
    """Fills the empty `folder`, or exits with the reason why it cannot. `wheels` need not exist."""
    constraints = _supplied(wheels) if requirements else []
    wheels_only: list[str] = []
    first_refusal = None
    while requirements:
        try:
            pins = resolve(requirements, constraints, wheels_only)
        except ResolutionError as error:
            sys.exit(first_refusal or f"The job's dependencies cannot be resolved.\n{error}")
        with TemporaryDirectory() as temporary:
            refused = _install_all(pins, Path(temporary), folder)
        if refused is None:
            return
        pin, cause = refused
        first_refusal = first_refusal or _refusal(pin, cause)
        # A pure package may have older releases that do without this one, as pydantic and jsonschema have.
        pure = [it.name for it in pins if it.has_pure_wheel]
        if not pin.needed_by or not set(pin.needed_by) <= set(pure):
            sys.exit(first_refusal)
        parents = ", ".join(pin.needed_by)
        print(f"{pin.name} cannot work in a job. Trying older releases of {parents}.", file=sys.stderr)
        constraints = [it for it in constraints if not it.startswith(f"{pin.name} @")] + [f"{pin.name}<0"]
        wheels_only += pure


def pure_entries(folder: Path) -> list[Path]:
    """The top-level files and folders of those distributions that have no extension modules."""
    native = set()
    for distribution in distributions(path=[str(folder)]):
        paths = distribution.files or []
        if any(path.name.endswith(_EXTENSION_SUFFIX) for path in paths):
            native |= {path.parts[0] for path in paths}
    return sorted(entry for entry in folder.iterdir() if entry.name not in native)


def _supplied(wheels: Path) -> list[str]:
    """A constraint for each package in `wheels`, which names its newest wheel that fits, or else any."""
    ranked = []
    for path in wheels.glob("*.whl"):
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
        except InvalidWheelFilename as error:
            sys.exit(f"{path}: {error}")
        ranked.append((bool(_fitting_platforms(path.name)), version, name, path.resolve()))
    best = {name: path for _, _, name, path in sorted(ranked)}
    return [f"{name} @ {path.as_uri()}" for name, path in best.items()]


def _fitting_platforms(wheel_name: str) -> set[str]:
    """The platforms in a wheel's name for which the runtime can load it. WASI's has several spellings."""
    tags = parse_wheel_filename(wheel_name)[3]
    platforms = [
        "any",
        *(tag.platform for tag in tags if re.search("wasi.*wasm32|wasm32.wasi", tag.platform)),
    ]
    known = {*cpython_tags((3, 14), ["cp314"], platforms), *compatible_tags((3, 14), "cp314", platforms)}
    return {tag.platform for tag in tags & known}


def _install_all(pins: Sequence[Pin], scratch: Path, folder: Path) -> tuple[Pin, UnusableError] | None:
    """Gives the first package that cannot work, if there is one, and then leaves `folder` empty."""
    staged = scratch / "staged"
    downloaded = _download(pins, scratch / "downloaded")
    # Those that the job names come first, since no other choice of versions does without them.
    for pin in sorted(pins, key=lambda it: bool(it.needed_by)):
        try:
            _unpack(downloaded.get(pin.name) or _from_source(pin, scratch / "built"), staged)
        except UnusableError as cause:
            return pin, cause
    if pins:
        shutil.copytree(staged, folder, dirs_exist_ok=True)
    return None


def _named_wheel(pin: Pin) -> str | None:
    """The file name of the wheel that a pin's URL names."""
    name = unquote(urlsplit(pin.requirement.url or "").path).rpartition("/")[2]
    return name if name.endswith(".whl") else None


def _download(pins: Sequence[Pin], folder: Path) -> dict[str, Path]:
    """The wheels that need no building, by their packages' names."""
    wanted, platforms = [], {"any"}
    for pin in pins:
        name = _named_wheel(pin)
        fitting = _fitting_platforms(name) if name else set()
        if fitting or pin.has_pure_wheel:
            wanted.append(str(pin.requirement))
            platforms |= fitting
    command = [*PIP, "download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.14"]
    command += [f"--dest={folder}", *(f"--platform={platform}" for platform in platforms)]
    if wanted and subprocess.call([*command, "--", *wanted]):
        sys.exit("The job's dependencies cannot be downloaded.")
    return {parse_wheel_filename(path.name)[0]: path for path in folder.glob("*.whl")}


def _from_source(pin: Pin, scratch: Path) -> Path:
    if name := _named_wheel(pin):
        raise UnusableError(
            f"its wheel, {name}, is for another platform or Python.\n"
            "The name of one that fits ends like cp314-cp314-wasi_0_0_0_wasm32.whl"
        )
    if not pin.has_source:
        raise UnusableError("it has no source distribution, and its wheels are for other platforms")
    return build_wheel(pin.requirement, scratch)


def _unpack(wheel: Path, folder: Path) -> None:
    """Unlike pip, this adds nothing that depends on this machine, such as scripts or the wheel's path."""
    files = _read_wheel(wheel)
    modules = {name: content for name, content in files.items() if symbols.is_shared_library(content)}
    for name, content in files.items():
        if name.endswith(".so") and name not in modules and not wheel.name.endswith("-any.whl"):
            raise UnusableError(f"it has a module, {name}, that is not a WebAssembly shared library")
        if name in modules:
            available = symbols.in_runtime().union(*map(symbols.offered, modules.values()))
            if missing := symbols.needed(content) - available:
                raise UnusableError(causes.of_missing_symbols(name, missing))
    for name in modules:
        files[re.sub(r"(\.[^./]+)?\.so$", _EXTENSION_SUFFIX, name)] = files.pop(name)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_record = re.fullmatch(r"[^/]+\.dist-info/RECORD", name)
        path.write_bytes(_record(sorted(files)) if is_record else content)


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
