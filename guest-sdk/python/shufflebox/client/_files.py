"""Files on a cluster."""

from dataclasses import dataclass
from datetime import datetime

from ._command import Command
from ._options import StrPath, switch
from ._status import parse_time


@dataclass(frozen=True)
class FileEntry:
    """A file or a folder in a listing."""

    path: str
    """The remote path, as the methods of `Files` take it."""
    name: str
    """Its path within the listed folder. Empty if the listed path is this file."""
    is_folder: bool
    size: int
    modified_at: datetime | None


class Files:
    """A tenant's files. A remote path is in its home, or is a URL in a store that it was granted."""

    def __init__(self, command: Command) -> None:
        self._command = command

    def list(self, remote: StrPath = "", *, recursive: bool = False) -> list[FileEntry]:
        """A folder's entries in name order, or with `recursive` the files at every depth."""
        entries = self._command.json(["fs", "ls", *switch("recursive", recursive)], remote)
        return [
            FileEntry(it["path"], it["name"], it["is_folder"], it["size"], parse_time(it["modified_at"]))
            for it in entries
        ]

    def upload(self, local: StrPath, remote: StrPath) -> None:
        """Copies a file, or all that is in a folder, and replaces files of the same names."""
        self._command.output(["fs", "put"], local, remote)

    def download(self, remote: StrPath, local: StrPath) -> None:
        """Copies a file, or all that is in a folder. A job's output is checked against its `_SUCCESS`."""
        self._command.output(["fs", "get"], remote, local)

    def read_bytes(self, remote: StrPath) -> bytes:
        """A file, or a folder's files in name order. A job's output is checked, and has one CSV header."""
        return self._command.output(["fs", "cat"], remote)

    def read_text(self, remote: StrPath, encoding: str = "utf-8") -> str:
        """`read_bytes`, decoded."""
        return self.read_bytes(remote).decode(encoding)

    def remove(self, remote: StrPath, *, recursive: bool = False) -> None:
        """Deletes a file, or with `recursive` a folder and all that is in it."""
        self._command.output(["fs", "rm", *switch("recursive", recursive)], remote)
