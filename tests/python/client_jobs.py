"""The client's jobs, on a cluster with one worker whose home has `books/`. `python_client.rs` starts it."""

import hashlib
import json
import logging
import os
import pickle
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import pytest

from shufflebox import (
    Client,
    JobCancelled,
    JobFailed,
    JobStatus,
    Refused,
    SubmittedJob,
    UsageError,
    WaitTimeout,
)
from shufflebox.client import JobOptions
from shufflebox.client._options import job_flags

COUNTS = "be\t2\nnot\t1\nor\t1\nto\t2\n"
WORDCOUNT, TALKER, MODEL = (Path(f"jobs/{name}.wasm") for name in ("wordcount", "talker", "model"))
client = Client()


def write(remote: str, text: str) -> str:
    Path("upload").write_text(text)
    client.files.upload("upload", remote)
    return remote


@pytest.fixture
def endless(request: pytest.FixtureRequest) -> Iterator[SubmittedJob]:
    job = client.submit(TALKER, input="books", output=request.node.name, params={"then": "loop"})
    yield job
    if not job.status().finished:
        job.cancel()


def test_a_job_gives_its_status_progress_and_output(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.INFO, "shufflebox")
    seen: list[JobStatus] = []
    job = client.submit(WORDCOUNT, input=[Path("books")], output=Path("counts"), reducers=2, memory=None)
    status = job.wait(progress=seen.append)
    assert (status.id, status.state, status.name, status.output) == (
        job.id,
        "succeeded",
        "wordcount",
        "counts",
    )
    assert status.counters["output_records"] == 4 and status.failure is None
    assert status.finished_at and status.submitted_at <= status.finished_at <= datetime.now(UTC)
    assert [(it.name, it.done) for it in status.stages[0].phases][-2:] == [("map", 1), ("reduce", 2)]
    assert seen[-1] == status and not any(earlier.finished for earlier in seen[:-1])
    assert status == client.job(job.id).status() == client.jobs(state="succeeded", limit=1)[0]
    assert sorted(client.files.read_text("counts").splitlines()) == COUNTS.splitlines()
    assert f"{job.id} (wordcount) succeeded" in caplog.text

    with pytest.raises(Refused) as refused:
        job.cancel()
    assert refused.value.http_status == 409

    digest = hashlib.sha256(WORDCOUNT.read_bytes()).hexdigest()
    with pytest.raises(Refused, match="overwrite"):
        client.submit(digest, input="books", output="counts")
    assert client.submit(digest, input="books", output="counts", overwrite=True).wait().state == "succeeded"


def test_a_failure_has_its_kind_record_and_traceback() -> None:
    bad = write("bad.txt", "fine\nmap-panic \x1b[31m\x1e{}\n")
    job = client.submit(MODEL, input=bad, output="failed", params={"mode": "faults"})
    with pytest.raises(JobFailed) as caught:
        job.wait()
    # Process pools and Airflow pickle an exception.
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.kind, error.task, error.place) == ("guest", "s0-map-0", "bad.txt:5")
        assert "a panic of the job's own" in error.message and error.message in str(error)
        assert error.record and error.record.startswith("map-panic") and "\x1b" not in str(error)
        assert error.traceback and "misbehave" in error.traceback
        assert error.status == job.wait(check=False) and error.status.state == "failed"

    bad = write("bad.txt", "reduce-error\n")
    failure = (
        client.submit(MODEL, input=bad, output="failed", params={"mode": "faults"}).wait(check=False).failure
    )
    assert failure and failure.place and re.fullmatch("key .?reduce-error.?", failure.place)


def test_logs_and_counters_hold_the_jobs_text_unchanged() -> None:
    line = "é \x1b[31m \u202e"
    job = client.submit(TALKER, input=write("talk.txt", line), output="talked")
    assert job.wait().user_counters == {line: 1}
    assert [(log.task, log.text) for log in job.logs()] == [("s0-map-0", line + "\n")]
    assert job.logs("s0-map-0") == job.logs()
    with pytest.raises(Refused, match="s0-map-9"):
        job.logs("s0-map-9")


def test_a_timeout_leaves_the_job_running_and_cancel_ends_it(endless: SubmittedJob) -> None:
    with pytest.raises(WaitTimeout, match=r"after 0\.1 s"):
        endless.wait(timeout=0.1)
    assert not endless.status().finished
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(endless.wait)
        assert endless.cancel().state == "cancelled"
        assert isinstance(waiting.exception(), JobCancelled)
    assert endless.cancel().state == "cancelled"


def test_an_error_in_progress_ends_the_wait_and_not_the_job(endless: SubmittedJob) -> None:
    def stop_once_mapping(status: JobStatus) -> None:
        if "stage 0 map" in str(status):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        endless.wait(progress=stop_once_mapping)
    assert endless.status().state == "running"


def test_a_key_attaches_to_the_same_job_and_refuses_another() -> None:
    def submit(**options: Any) -> SubmittedJob:
        return Client().submit(WORDCOUNT, input="books", output="keyed", idempotency_key="-a key", **options)

    first = submit()
    assert submit().id == first.id == first.wait().id == submit().id
    with pytest.raises(Refused, match="differs in reducers"):
        submit(reducers=3)


def test_names_may_start_with_a_hyphen_and_hold_spaces() -> None:
    Path("-my job.wasm").write_bytes(WORDCOUNT.read_bytes())
    inputs = (
        write(name, "to be or not to be"[part]) for name, part in [("--a b", slice(8)), ("-i", slice(8, 99))]
    )
    status = client.submit("-my job.wasm", input=inputs, output="--out put", name="--help").wait()
    assert status.name == "--help" and client.files.read_text("--out put") == COUNTS


def test_named_inputs_and_side_files_reach_the_job() -> None:
    inputs = {"codes": [write("c1", "a\nb\n"), write("c2", "a\n")], "names": write("names", "a\tAda\n")}
    client.submit(MODEL, named_inputs=inputs, output="named", params={"mode": "named-inputs"}).wait()
    assert re.fullmatch(r"a\W+Ada\W+2\W+b\W+1\W+", client.files.read_text("named"))

    orders, products = write("orders", "1\t2026\tp\t3\n"), write("products", "p\tpen\tdesk\t5\n")
    job = client.submit(
        "jobs/join-map.wasm",
        input=orders,
        files={"products": Path(products)},
        output="joined",
        output_format="csv",
    )
    job.wait()
    assert client.files.read_text("joined").split() == ["order,date,name,category,price", "1,2026,pen,desk,5"]


def test_where_filters_rows() -> None:
    table = write("table.csv", "id,day\n1,1970-01-01\n2,1970-01-01\n3,1970-01-01\n")
    where = ["t:id>1", "t:id!=3"]
    client.submit(
        MODEL, named_inputs={"t": table}, where=where, output="rows", params={"mode": "filters"}
    ).wait()
    assert client.files.read_text("rows") == "2\tearly\n"


def test_a_streaming_command_gets_its_arguments() -> None:
    client.submit(
        mapper="jobs/echo.wasm", mapper_args=["--top", 10, "a b"], input="books", output="echo"
    ).wait()
    assert client.files.read_text("echo").split("\0")[:4] == ["mapper", "--top", "10", "a b"]


def test_a_plan_has_splits_and_no_output() -> None:
    plan = client.plan(WORDCOUNT, input="books", split_size=10, reducers=3)
    assert len(plan.json["splits"]) == 2 and plan.stages[0].reducers == 3


EVERY_OPTION: JobOptions = {
    "spec": "spec.toml",
    "input": "books",
    "input_format": "csv",
    "encoding": "gbk",
    "named_inputs": {"n": "books"},
    "named_input_formats": {"n": "jsonl"},
    "named_input_encodings": {"n": "latin1"},
    "where": "n:id>1",
    "files": {"side": "books/a.txt"},
    "first": 7,
    "require_input": True,
    "skip_bad_records": 4,
    "split_size": "1MiB",
    "min_split_size": 1000,
    "max_split_size": "2MiB",
    "pack_small_files": False,
    "output": "every",
    "output_format": "jsonl",
    "compress": "gzip",
    "overwrite": True,
    "overwrite_partitions": True,
    "incremental": True,
    "allow_empty_overwrite": True,
    "params": {"flag": False, "day": date(2026, 1, 2), "text": "a=b c", "ratio": 0.5},
    "reducers": 2,
    "memory": "64MiB",
    "sort_buffer": "8MiB",
    "limits": {"cpu_time": timedelta(minutes=2), "counters": 7},
    "seed": 5,
    "start_time": datetime(2026, 1, 2, 3, tzinfo=UTC),
    "name": "every",
    "labels": {"team": "search"},
    "priority": -1,
    "speculation": False,
    "mapper": "jobs/echo.wasm",
    "combiner": "jobs/echo.wasm",
    "reducer": "jobs/echo.wasm",
    "mapper_args": ["m"],
    "combiner_args": ["c"],
    "reducer_args": ["r"],
}


def test_every_flag_of_submit_has_a_keyword() -> None:
    assert EVERY_OPTION.keys() == JobOptions.__annotations__.keys()
    usage = subprocess.run(["shufflebox", "submit", "--help"], capture_output=True, text=True).stdout
    listed = set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", usage, re.MULTILINE))
    elsewhere = (
        "--detach --idempotency-key --reconnect-for --plan --quiet --json --help --url --token-file --ca"
    )
    assert {flag.split("=")[0] for flag in job_flags(EVERY_OPTION)} == listed - set(elsewhere.split())


def test_every_keyword_reaches_the_spec() -> None:
    Path("spec.toml").write_text('labels = { from = "file" }')
    job = client.submit(**EVERY_OPTION | {"overwrite_partitions": False, "first": None})
    job.wait(check=False)
    spec = get_json(f"/v1/jobs/{job.id}/spec")
    expected = {
        "encoding": "gbk",
        "named_inputs": {
            "n": {"paths": ["books"], "format": "jsonl", "encoding": "latin1", "where": ["id>1"]}
        },
        "params": {"flag": "false", "day": "2026-01-02", "text": "a=b c", "ratio": "0.5"},
        "labels": {"from": "file", "team": "search"},
        "start_time": "2026-01-02T03:00:00Z",
        "memory": 64 << 20,
        "priority": -1,
        "pack_small_files": False,
        "speculation": False,
        "require_input": True,
        "incremental": True,
    }
    assert {key: spec[key] for key in expected} == expected
    assert (spec["limits"]["cpu_time"], spec["limits"]["counters"]) == ("2m", 7)
    assert [spec["streaming"][role]["args"] for role in ("mapper", "combiner", "reducer")] == [
        ["m"],
        ["c"],
        ["r"],
    ]


def get_json(path: str) -> Any:
    with closing(HTTPConnection(client.url.removeprefix("http://"))) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {os.environ['SHUFFLEBOX_TOKEN']}"})
        return json.load(connection.getresponse())


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"inputs": "books"}, TypeError, "did you mean 'input'"),
        ({"overwrite": "false"}, TypeError, "overwrite: expected True or False"),
        ({"params": ["a=b"]}, TypeError, "params: expected a dict"),
        ({"params": {"a": None}}, TypeError, "params: .* not NoneType"),
        ({"output": ["a", "b"]}, TypeError, "output: .* not list"),
        ({"params": {"a=b": "c"}}, UsageError, "has a = in it"),
        ({"input": Path("s3://bucket/key")}, UsageError, "give it as a str"),
        ({"input": []}, UsageError, "no input"),
        ({"input": "a\0"}, UsageError, "null byte"),
        ({"memory": "lots"}, UsageError, "^invalid value.*not a size.*MiB$"),
        ({"params": {"a": "x" * (8 << 20)}}, UsageError, "too long"),
        ({"input": "nothing"}, Refused, "nothing"),
    ],
)
def test_a_mistake_is_named(options: dict[str, Any], error: type[Exception], text: str) -> None:
    given: dict[str, Any] = {"input": "books", "output": "never", **options}
    with pytest.raises(error, match=text):
        client.submit(WORDCOUNT, **given)
