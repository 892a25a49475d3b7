"""The wheels that a job's author supplies: in the project's folder `wheels`, or as `name @ file:///…whl`."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename


def find(requirements: Sequence[Requirement], folder: Path) -> dict[str, Path]:
    """The supplied wheels by package name. Among several in `folder`, prefers the newest that fits."""
    paths = sorted(folder.glob("*.whl"), key=lambda it: (fits(it), parse_wheel_filename(it.name)[1], it))
    wheels: dict[str, Path] = {parse_wheel_filename(path.name)[0]: path for path in paths}
    for requirement in requirements:
        if path := named_by(requirement):
            wheels[canonicalize_name(requirement.name)] = path
    return wheels


def named_by(requirement: Requirement) -> Path | None:
    url = urlsplit(requirement.url or "")
    return Path(unquote(url.path)) if url.scheme == "file" and url.path.endswith(".whl") else None


def fits(wheel: Path) -> bool:
    """Whether the runtime can load a wheel of this name. WASI's platform has several spellings."""
    tags = parse_wheel_filename(wheel.name)[3]
    platforms = ["any", *(it.platform for it in tags if re.search("wasi.*wasm32|wasm32.wasi", it.platform))]
    known = {*cpython_tags((3, 14), ["cp314"], platforms), *compatible_tags((3, 14), "cp314", platforms)}
    return not known.isdisjoint(tags)


def stand_in(wheel: Path, folder: Path) -> Path:
    """A copy with the name of a pure wheel, for the resolver, which knows no platform tag for WASI."""
    name = "-".join(wheel.name.split("-")[:2])
    return shutil.copyfile(wheel, folder / f"{name}-py3-none-any.whl")
