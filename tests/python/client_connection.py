"""The client's settings and files, on a cluster whose home has `books/`. `python_client.rs` starts it."""

import os
import shutil
import socket
import subprocess
import sys
import traceback
import venv
from pathlib import Path

import pytest

from shufflebox import Client, JobStatus, Refused, ShuffleboxError, Unreachable, UsageError

URL, TOKEN = os.environ["SHUFFLEBOX_URL"], os.environ["SHUFFLEBOX_TOKEN"]


def test_files_go_up_and_come_back(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    files, content = Client().files, bytes(range(256)) * 10_000
    Path("-up/a b").mkdir(parents=True)
    Path("-up/a b/--large").write_bytes(content)
    Path("-up/é").write_text("é\r\n", "latin-1")
    files.upload(Path("-up"), "-r")

    assert [(it.name, it.is_folder, it.size) for it in files.list("-r")] == [
        ("a b", True, 0),
        ("é", False, 3),
    ]
    large, _ = files.list(Path("-r"), recursive=True)
    assert large.path == "-r/a b/--large" and large.modified_at
    assert files.read_bytes(large.path) == content
    assert files.read_text("-r/é", "latin-1") == "é\r\n"
    files.download("-r", "--down")
    assert Path("--down/a b/--large").read_bytes() == content

    with pytest.raises(Refused):
        files.remove("-r")
    with pytest.raises(Refused):
        files.remove("", recursive=True)
    files.remove("-r", recursive=True)
    assert [entry.path for entry in files.list()] == ["books"]
    with pytest.raises(Refused, match="-r") as refused:
        files.download("-r", "again")
    assert refused.value.http_status == 404
    with pytest.raises(ShuffleboxError, match="absent"):
        files.upload("absent", "there")


def test_arguments_beat_variables(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("token").write_text(TOKEN + "\n")
    clients = [Client()]
    monkeypatch.setenv("SHUFFLEBOX_URL", "no URL")
    monkeypatch.setenv("SHUFFLEBOX_TOKEN", "wrong")
    clients += [Client(URL, token=TOKEN), Client(URL, token_file="token")]
    monkeypatch.chdir("..")
    for client in clients:
        assert client.files.read_text("books").startswith("to be")

    monkeypatch.setenv("SHUFFLEBOX_CA", "from-variable.pem")
    with pytest.raises(ShuffleboxError, match=r"from-variable\.pem"):
        Client(URL).jobs()
    with pytest.raises(ShuffleboxError, match=r"from-argument\.pem"):
        Client(URL, ca=Path("from-argument.pem")).jobs()


@pytest.mark.parametrize("variable", ["SHUFFLEBOX_URL", "SHUFFLEBOX_TOKEN"])
def test_a_missing_variable_is_named(variable: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv(variable)
    with pytest.raises(UsageError, match=variable):
        Client()


def test_a_wrong_token_is_refused_and_not_shown() -> None:
    secret = TOKEN[::-1]
    client = Client(token=secret)
    job = client.job("job-0123456789abcdef")
    for call in (client.jobs, job.wait, lambda: client.submit("jobs/wordcount.wasm", input="a", output="b")):
        with pytest.raises(Refused, match="token") as refused:
            call()
        assert refused.value.http_status == 401
        report = traceback.TracebackException.from_exception(refused.value)
        assert secret not in "".join([*report.format(), repr(refused.value)])
    assert secret not in repr([client, vars(client), job, vars(job), client.files])


def test_the_token_is_in_no_argument_list() -> None:
    class Seen(Exception):
        pass

    def look(status: JobStatus) -> None:
        lines = subprocess.run(["ps", "-ww", "-o", "args", "--ppid", str(os.getpid())], capture_output=True)
        raise Seen(lines.stdout.decode())

    job = Client(token=TOKEN).submit("jobs/wordcount.wasm", input="books", output="out")
    with pytest.raises(Seen, match=f"shufflebox wait .* {job.id}") as seen:
        job.wait(progress=look)
    assert TOKEN not in str(seen.value)
    job.cancel()


def test_a_coordinator_that_is_not_there_is_unreachable() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unreachable, match=url):
            Client(url).submit("jobs/wordcount.wasm", input="books", output="out")
        with pytest.raises(Unreachable, match=url):
            Client(url, reconnect_for=0.1).job("job-0123456789abcdef").wait()


def test_the_command_beside_the_interpreter_beats_the_one_on_path(tmp_path: Path) -> None:
    def list_files(path: Path) -> "subprocess.CompletedProcess[str]":
        code = "import shufflebox; print(shufflebox.Client().files.list('books')[0].path)"
        variables = {**os.environ, "PATH": str(path)}
        return subprocess.run([scripts / "python", "-c", code], env=variables, capture_output=True, text=True)

    venv.create(tmp_path / "venv", symlinks=True)
    scripts = tmp_path / "venv/bin"
    assert f"neither in {scripts} nor on PATH" in list_files(tmp_path).stderr
    (tmp_path / "shufflebox").symlink_to(shutil.which("false") or "")
    assert "ended with status 1" in list_files(tmp_path).stderr
    (scripts / "shufflebox").symlink_to(shutil.which("shufflebox") or "")
    assert list_files(tmp_path).stdout == "books/a.txt\n"


def test_a_job_that_imports_the_package_does_not_load_the_client() -> None:
    code = "import sys; from shufflebox import *; print('shufflebox.client' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
