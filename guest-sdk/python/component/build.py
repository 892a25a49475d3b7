"""The two slow steps of a build, whose results are cached. Each fills an empty FOLDER.

`build.py packages FOLDER WHEELS REQUIREMENT...` makes:

- `packages/`, the files to bundle. An extension module's is empty: it is only there for `import` to find.
- `extensions/`, the extension modules, to link into the runtime.
- `pure/`, links to the packages that also work in a project's unit tests.

`build.py runtime FOLDER EXTENSIONS job|script` makes `runtime.wasm`, and the standard library in `lib/`.
"""

import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import packages
import toolchain
from lend_bytes import lend_bytes

_SDK = Path(__file__).parents[1]
_WIT = _SDK.parents[1] / "wit"


def install_packages(folder: Path, wheels: Path, requirements: list[str]) -> None:
    installed, extensions, pure = (folder / name for name in ("packages", "extensions", "pure"))
    for each in (installed, extensions, pure):
        each.mkdir()
    packages.install(requirements, wheels, installed)
    for entry in packages.pure_entries(installed):
        (pure / entry.name).symlink_to(entry)
    for module in sorted(installed.rglob("*.so")):
        moved = extensions / module.relative_to(installed)
        moved.parent.mkdir(parents=True, exist_ok=True)
        module.rename(moved)
        module.touch()


def build_runtime(folder: Path, extensions: Path, world: str) -> None:
    output, no_litter = folder / "runtime.wasm", shutil.ignore_patterns("__pycache__")
    with TemporaryDirectory() as temporary:
        modules = Path(shutil.copytree(_SDK / "runtime", Path(temporary, "modules"), ignore=no_litter))
        if world == "job":
            shutil.copytree(_SDK / "shufflebox", modules / "shufflebox", ignore=no_litter)
            toolchain.build_extension(sorted(_SDK.glob("native/*.c")), modules / "_shufflebox.abi3.so")
        additions = (_WIT / name for name in ("tables", "graphs", "task", "runtime"))
        wit = [_WIT, *additions, _SDK / "runtime/worlds.wit"]
        tool = [str(Path(sys.executable).with_name("componentize-py")), "--quiet"]
        tool += [
            *(f"--wit-path={path}" for path in wit),
            f"--world=shufflebox:python/{world}",
            "componentize",
        ]
        # The build sees these as `/0` and `/1`, as `shufflebox_imports.py` expects.
        tool += [f"--python-path={extensions}", f"--python-path={modules}", f"--output={output}"]
        environment = {**os.environ, "VIRTUAL_ENV": sys.prefix, "RUST_BACKTRACE": "0"}
        if subprocess.call([*tool, f"shufflebox_{world}"], env=environment):
            sys.exit(1)
        shutil.move(modules / "lib", folder / "lib")
    shutil.copytree(str(files("tzdata")), folder / "lib/tzdata", ignore=no_litter)
    output.write_bytes(lend_bytes(output.read_bytes()))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["packages", folder, wheels, *requirements]:
            install_packages(Path(folder), Path(wheels), requirements)
        case ["runtime", folder, extensions, world]:
            build_runtime(Path(folder), Path(extensions), world)
        case _:
            sys.exit(__doc__)
