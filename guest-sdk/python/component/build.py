"""Builds a Python project into a component: `build.py PROJECT WORK_FOLDER OUTPUT`."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from lend_bytes import lend_bytes

_GUEST_PYTHON = "3.14"


def dependencies(project: Path) -> list[str]:
    """Those in `pyproject.toml`, but for the SDK, which the build brings itself."""
    manifest = project / "pyproject.toml"
    settings = tomllib.loads(manifest.read_text(encoding="utf-8-sig")) if manifest.exists() else {}
    wanted = settings.get("project", {}).get("dependencies", [])
    return [name for name in wanted if not re.match(r"(?i)shufflebox(?![\w.-])", name)]


def install(requirements: list[str], folder: Path) -> None:
    stamp, recipe = folder / ".installed", "\n".join(requirements)
    if stamp.exists() and stamp.read_text() == recipe:
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    pure = ["--only-binary=:all:", "--platform=any", "--abi=none", f"--python-version={_GUEST_PYTHON}"]
    if requirements and subprocess.call([*pip, *pure, "--target", folder, "--", *requirements]):
        sys.exit("A job can depend only on packages that have pure-Python wheels (py3-none-any).")
    stamp.write_text(recipe)


def main(project: Path, work: Path, output: Path) -> None:
    here = Path(__file__).parent
    try:
        install(dependencies(project), work / "packages")
    except tomllib.TOMLDecodeError as error:
        sys.exit(f"pyproject.toml: {error}")
    # The project comes first: tracebacks and preloading know it by its place.
    path = [f"--python-path={folder}" for folder in (project, here, here.parent, work / "packages")]
    tool: list[str | Path]
    tool = [Path(sys.executable).with_name("componentize-py"), "--quiet", "--wit-path", work / "wit"]
    tool += ["--wit-path", work / "wit/graphs", "--world=shufflebox:graphs/graph-job@1.0.0"]
    tool += ["componentize", *path, "--output", output, "shufflebox_entry"]
    if subprocess.call(tool, env={**os.environ, "VIRTUAL_ENV": sys.prefix, "RUST_BACKTRACE": "0"}):
        sys.exit(1)
    output.write_bytes(lend_bytes(output.read_bytes()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
