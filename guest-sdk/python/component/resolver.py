"""Chooses a version of each of a job's dependencies, for CPython 3.14 on WASI.

uv does that, because pip evaluates environment markers only for the interpreter that runs it.
"""

import ast
import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import compatible_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from toolchain import PIP

_MARKERS = {
    "implementation_name": "cpython",
    "implementation_version": "3.14.0",
    "os_name": "posix",
    "platform_machine": "wasm32",
    "platform_python_implementation": "CPython",
    "platform_release": "0.0.0",
    "platform_system": "wasi",
    "platform_version": "0.0.0",
    "python_full_version": "3.14.0",
    "python_version": "3.14",
    "sys_platform": "wasi",
}
PURE_TAGS = frozenset(compatible_tags((3, 14), "cp314", ["any"]))


@dataclass(frozen=True)
class Pin:
    """One package of the resolution."""

    # `name==version`, or `name @ URL`.
    requirement: Requirement
    # The packages that depend on it. Empty if the job names it itself.
    needed_by: Sequence[str]
    has_pure_wheel: bool
    has_source: bool

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


class ResolutionError(Exception):
    """No versions fit together, or the index cannot be read."""


def resolve(requirements: Sequence[str], constraints: Sequence[str], wheels_only: Sequence[str]) -> list[Pin]:
    """Packages named in `wheels_only` take only a version that has a wheel."""
    for text in requirements:
        try:
            Requirement(text)
        except InvalidRequirement as error:
            raise ResolutionError(str(error)) from error
    environment = " and ".join(f"{name} == '{value}'" for name, value in _MARKERS.items())
    manifest = f"""
        [project]
        name = "the-job"
        version = "0"
        dependencies = {json.dumps(list(requirements), ensure_ascii=False)}
        [tool.uv]
        environments = {json.dumps([environment])}
        constraint-dependencies = {json.dumps(list(constraints), ensure_ascii=False)}
    """
    options = [*_index_options(), *(f"--only-binary={name}" for name in wheels_only)]
    with TemporaryDirectory() as temporary:
        Path(temporary, "pyproject.toml").write_text(manifest, encoding="utf-8")
        # One format says who needs each package, and the other which files it has.
        pins = _compile(temporary, [*options, "--annotation-style=line"])
        lock = _compile(temporary, [*options, "--format=pylock.toml"])
    packages = {package["name"]: package for package in tomllib.loads(lock)["packages"]}
    resolution = []
    for text, via in re.findall(r"^(\S.*?) +# via (.*)$", pins, re.MULTILINE):
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate(_MARKERS):
            requirement.marker = None
            package = packages[canonicalize_name(requirement.name)]
            files = [it.get("name") or it.get("url") or it["path"] for it in package.get("wheels", [])]
            needed_by = [] if "the-job (pyproject.toml)" in via else via.split(", ")
            has_source = not {"sdist", "archive", "directory", "vcs"}.isdisjoint(package)
            resolution.append(Pin(requirement, needed_by, any(map(_is_pure, files)), has_source))
    return resolution


def _compile(project: str, options: Sequence[str]) -> str:
    command = [str(Path(sys.executable).with_name("uv")), "pip", "compile", "pyproject.toml", "--universal"]
    command += ["--python-version=3.14.0", f"--python={sys.executable}", "--no-python-downloads"]
    command += [f"--cache-dir={Path(sys.prefix, 'uv-cache')}", "--no-header", "--color=never", *options]
    done = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise ResolutionError(_tidy(done.stderr))
    return done.stdout


def _tidy(message: str) -> str:
    """uv spells out all the markers wherever it means WASI, and its hints are about other interpreters."""
    message = re.sub(r"^error: No solution.*\n *cause: |^hint: .*", "", message, flags=re.M)
    markers = r"`implementation_version == [^`]*`-compatible wheels"
    return re.sub(markers, "source distribution and no wheel for WASI,", message).strip()


def _index_options() -> list[str]:
    """pip's settings for where packages come from, as uv's options. pip fetches what uv chose."""
    listed = subprocess.check_output([*PIP, "config", "list"], text=True)
    settings = {}
    for section in ("global", "install", ":env:"):
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)$", listed, re.MULTILINE):
            settings[name] = ast.literal_eval(value)
    options = ["--index-strategy=unsafe-best-match", "--system-certs"]
    for name in ("index-url", "extra-index-url", "find-links", "trusted-host"):
        options += [f"--{name}={value}" for value in settings.get(name, "").split()]
    if "cert" in settings:
        options.append(f"--cert={settings['cert']}")
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    return options


def _is_pure(url: str) -> bool:
    return not PURE_TAGS.isdisjoint(parse_wheel_filename(unquote(url.rpartition("/")[2]))[3])
