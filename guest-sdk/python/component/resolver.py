"""Chooses a version of each of a job's dependencies, for CPython 3.14 on WASI.

uv does that, because pip evaluates environment markers only for the interpreter that runs it.
"""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import abspath, exists
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.tags import compatible_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from toolchain import PIP

_JOB = "the-job"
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
_PURE_TAGS = frozenset(compatible_tags((3, 14), "cp314", ["any"]))


@dataclass(frozen=True)
class Pin:
    """One package of the resolution."""

    # `name==version`, or `name @ URL`.
    requirement: Requirement
    # The packages that depend on it. Empty if the job names it itself.
    needed_by: Sequence[str]
    has_pure_wheel: bool
    # The URL of its source, if it has any.
    source: str | None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


class ResolutionError(Exception):
    """No versions fit together, or the index cannot be read."""


def resolve(requirements: Sequence[str], constraints: Sequence[str], wheels_only: Sequence[str]) -> list[Pin]:
    """Packages named in `wheels_only` take only a version that has a wheel."""
    settings = _index_settings()
    options = [f"--only-binary={name}" for name in wheels_only]
    if cert := settings.pop("cert", None):
        options.append(f"--cert={cert}")
    settings["environments"] = [" and ".join(f"{name} == '{value}'" for name, value in _MARKERS.items())]
    settings["constraint-dependencies"] = constraints
    project = {"name": _JOB, "version": "0", "dependencies": requirements}
    with TemporaryDirectory() as temporary:
        manifest = _table("project", project) + _table("tool.uv", settings)
        Path(temporary, "pyproject.toml").write_text(manifest, encoding="utf-8")
        # Resolve twice: the annotated format lists each package's dependents, and pylock.toml its files.
        pins = _compile(temporary, [*options, "--annotation-style=line"])
        lock = _compile(temporary, [*options, "--format=pylock.toml"])
    return _read_pins(pins, lock)


def _table(name: str, settings: Mapping[str, object]) -> str:
    """A TOML table. JSON spells strings, booleans and their lists the same way."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    return f"[{name}]\n{''.join(lines)}"


def _read_pins(pins: str, lock: str) -> list[Pin]:
    packages = {package["name"]: package for package in tomllib.loads(lock).get("packages", [])}
    resolution = []
    for text, via in re.findall(r"^(\S.*?) +# via (.*)$", pins, re.MULTILINE):
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate(_MARKERS):
            requirement.marker = None
            package = packages[canonicalize_name(requirement.name)]
            wheels = [it.get("name") or it.get("url") or it["path"] for it in package.get("wheels", [])]
            source = requirement.url or _sdist_url(package.get("sdist"))
            if (path := urlsplit(requirement.url or "").path).endswith(".whl"):
                wheels, source = [path], None
            parents = [it for it in via.split(", ") if not it.startswith("-c")]
            needed_by = [] if any(it.partition(" ")[0] == _JOB for it in parents) else parents
            resolution.append(Pin(requirement, needed_by, any(map(_is_pure, wheels)), source))
    return resolution


def _sdist_url(sdist: Mapping[str, Any] | None) -> str | None:
    if sdist is None:
        return None
    url: str = sdist.get("url") or Path(sdist["path"]).absolute().as_uri()
    digest = sdist.get("hashes", {}).get("sha256")
    return f"{url}#sha256={digest}" if digest else url


def _compile(project: str, options: Sequence[str]) -> str:
    command = [str(Path(sys.executable).with_name("uv")), "pip", "compile", "pyproject.toml", "--universal"]
    command += ["--python-version=3.14.0", f"--python={sys.executable}", "--no-python-downloads"]
    command += [f"--cache-dir={Path(sys.prefix, 'uv-cache')}", "--no-header", "--color=never", *options]
    # The user's own settings for uv could name an index that pip does not use.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    environment |= {"XDG_CONFIG_HOME": project, "UV_NO_SYSTEM_CONFIG": "1", "UV_SYSTEM_CERTS": "1"}
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise ResolutionError(_tidy(done.stderr))
    return done.stdout


def _tidy(message: str) -> str:
    """Shortens uv's error message.

    uv spells out all the markers wherever it means WASI, and its hints are about other interpreters.
    """
    message = re.sub(r"^error: No solution.*\n *cause: |^hint: .*", "", message, flags=re.M)
    markers = r"`implementation_version == [^`]*`-compatible wheels"
    return re.sub(markers, "source distribution and no wheel for WASI", message).strip()


def _index_settings() -> dict[str, object]:
    """pip's settings for where packages come from, under uv's names. pip fetches what uv chose."""
    listed = subprocess.check_output([*PIP, "config", "list"], text=True)
    pip = {}
    for section in ("global", "install", ":env:"):
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)$", listed, re.MULTILINE):
            pip[name] = ast.literal_eval(value)
    links = pip.get("find-links", "").split()
    settings = {
        "index-strategy": "unsafe-best-match",
        "index-url": pip.get("index-url"),
        "extra-index-url": pip.get("extra-index-url", "").split(),
        "no-index": pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        "find-links": [it if "://" in it else abspath(it) for it in links if "://" in it or exists(it)],
        "allow-insecure-host": pip.get("trusted-host", "").split(),
        "https-proxy": pip.get("proxy"),
        "cert": pip.get("cert"),
    }
    return {name: value for name, value in settings.items() if value}


def _is_pure(url: str) -> bool:
    return not _PURE_TAGS.isdisjoint(parse_wheel_filename(unquote(url.rpartition("/")[2]))[3])
