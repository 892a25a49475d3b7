"""The client with no cluster. `python_client.rs` runs this in a folder that has `jobs/`."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shufflebox import JobFailed, ShuffleboxError, WaitTimeout, run_local

JOBS = Path("jobs").absolute()


@pytest.fixture(autouse=True)
def in_a_folder_with_input(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("-in put").write_text("b a b\n")
    Path("scratch").mkdir()


def test_a_project_is_built_and_its_mistakes_are_quoted() -> None:
    subprocess.run(["shufflebox", "new", "counter", "--lang", "rust"], check=True)
    status = run_local(Path("counter"), input="-in put", output="-out", workers=2, cores=2)
    assert (status.state, status.name) == ("succeeded", "counter")
    assert Path("-out/part-r-00000").read_text() == "a\t1\nb\t2\n"

    Path("counter/src/lib.rs").write_text("fn broken( {")
    with pytest.raises(ShuffleboxError, match=r"(?s)^cannot build.*src/lib.rs:1"):
        run_local("counter", input="-in put", output="again")


def test_a_failure_is_raised_and_its_log_is_logged(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.INFO, "shufflebox")
    with pytest.raises(JobFailed) as failed:
        run_local(JOBS / "talker.wasm", input="-in put", output="out", params={"then": "panic"})
    assert (failed.value.place, failed.value.record) == ("-in put:0", "b a b")
    assert "  b a b" in caplog.messages
    with pytest.raises(ShuffleboxError, match="absent"):
        run_local(JOBS / "talker.wasm", input="absent", output="out")


def test_a_warning_is_logged_as_one(caplog: pytest.LogCaptureFixture) -> None:
    Path("empty").mkdir()
    [warning] = run_local(JOBS / "wordcount.wasm", input="empty", output="out").warnings
    assert caplog.record_tuples == [("shufflebox", logging.WARNING, f"warning: {warning}")]


def test_a_plan_writes_nothing() -> None:
    assert (
        len(run_local(JOBS / "wordcount.wasm", input="-in put", output="out", plan=True).json["splits"]) == 1
    )
    assert not Path("out").exists()


def assert_cleaned_up() -> None:
    assert not [*Path("scratch").iterdir(), *Path().glob("out/*")]


def test_a_timeout_cancels_the_job() -> None:
    with pytest.raises(WaitTimeout):
        run_local(
            JOBS / "talker.wasm",
            input="-in put",
            output="out",
            params={"then": "loop"},
            scratch_dir="scratch",
            timeout=0.5,
        )
    assert_cleaned_up()


def test_ctrl_c_cancels_the_job() -> None:
    code = """import sys, shufflebox
shufflebox.run_local(sys.argv[1], input="-in put", output="out", params={"then": "loop"},
                     scratch_dir="scratch", progress=print)"""
    command = [sys.executable, "-u", "-c", code, str(JOBS / "talker.wasm")]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        process_group=0,
        # A test that runs in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        assert script.stdout and script.stdout.readline().startswith(b"job-")
        os.killpg(script.pid, signal.SIGINT)
    assert script.returncode == -signal.SIGINT
    assert_cleaned_up()
