"""A job's settings: keyword arguments, and the flags of `run` and `submit` that they become."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from typing import Any, Literal, TypedDict

from ._errors import UsageError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Value = StrPath | bool | int | float | date | timedelta
Size = int | str
"""Bytes, or text such as `64MiB`."""


class JobOptions(TypedDict, total=False):
    """The keyword arguments that describe a job. Each is a flag in `docs/command-line.md`.

    One that is `None` is left out.
    """

    spec: StrPath | None

    input: Paths | None
    input_format: str | None
    encoding: str | None
    named_inputs: Mapping[str, Paths] | None
    named_input_formats: Mapping[str, str] | None
    named_input_encodings: Mapping[str, str] | None
    where: str | Iterable[str] | None
    files: Mapping[str, StrPath] | Paths | None
    first: int | None
    require_input: bool | None
    skip_bad_records: int | None
    split_size: Size | None
    min_split_size: Size | None
    max_split_size: Size | None
    pack_small_files: bool | None

    output: StrPath | None
    output_format: str | None
    compress: Literal["none", "gzip", "zstd"] | None
    overwrite: bool | None
    overwrite_partitions: bool | None
    incremental: bool | None
    allow_empty_overwrite: bool | None

    params: Mapping[str, Value] | None
    reducers: int | None
    memory: Size | None
    sort_buffer: Size | None
    limits: Mapping[str, int | str | timedelta] | None
    seed: int | None
    start_time: date | str | None
    name: str | None
    labels: Mapping[str, Value] | None
    priority: int | None
    speculation: bool | None

    mapper: StrPath | None
    combiner: StrPath | None
    reducer: StrPath | None
    mapper_args: Iterable[Value] | None
    combiner_args: Iterable[Value] | None
    reducer_args: Iterable[Value] | None


def text(value: Value) -> str:
    """A value as the command line spells it."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case int() | float():
            return str(value)
        case date():
            return value.isoformat()
        case timedelta():
            return f"{value // timedelta(milliseconds=1)}ms"
        case os.PathLike():
            path = os.fspath(value)
            # `Path` collapses `s3://` to `s3:/`, which would be read as a folder named `s3:`.
            if re.match(r"(s3|hdfs|file):/(?!/)", path):
                raise UsageError(f"{path} has lost a slash, as a URL does in a Path: give it as a str")
            return path
    raise TypeError(f"expected text, a number, a date or a path, not {type(value).__name__}")


def flags(**values: Value | None) -> list[str]:
    """`--name=value` for each that is not `None`. The `=` lets a value start with a hyphen."""
    return [f"--{name.replace('_', '-')}={text(it)}" for name, it in values.items() if it is not None]


def job_flags(options: JobOptions) -> list[str]:
    """Converts job options to command-line flags."""
    words: list[str] = []
    for keyword, value in options.items():
        if keyword not in JobOptions.__annotations__:
            close = difflib.get_close_matches(keyword, JobOptions.__annotations__, n=1)
            hint = f": did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"unexpected keyword argument {keyword!r}{hint}")
        try:
            if value is not None:
                words += _flags_for(keyword, value)
        except TypeError as error:
            raise TypeError(f"{keyword}: {error}") from None
    return words


def switch(flag: str, value: bool, when: bool = True) -> list[str]:
    """A flag with no value. It requires a bool, because the string `"false"` would count as true."""
    if not isinstance(value, bool):
        raise TypeError(f"expected True or False, not {value!r}")
    return [f"--{flag}"] if value == when else []


def _flags_for(keyword: str, value: Any) -> list[str]:
    if keyword in _SWITCHES:
        flag, when = _SWITCHES[keyword]
        return switch(flag, value, when)
    if keyword in _REPEATED:
        flag, values = _REPEATED[keyword]
        return [f"--{flag}={each}" for each in values(value)]
    return flags(**{keyword: value})


def _one_or_many(values: Any) -> Iterator[str]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    return map(text, values if is_many else [values])


def _pair(name: str, value: str) -> str:
    if "=" in name:
        raise UsageError(f"the name {name!r} has a = in it")
    return f"{name}={value}"


def _items(mapping: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"expected a dict, not {type(mapping).__name__}")
    return mapping.items()


def _pairs(mapping: Any) -> Iterator[str]:
    return (_pair(name, text(value)) for name, value in _items(mapping))


def _named_paths(mapping: Any) -> Iterator[str]:
    return (_pair(name, path) for name, paths in _items(mapping) for path in _one_or_many(paths))


def _side_files(files: Any) -> Iterator[str]:
    return _pairs(files) if isinstance(files, Mapping) else _one_or_many(files)


# The keywords that are flags with no value: the flag, and the keyword's value that turns it on.
_SWITCHES = {
    "require_input": ("require-input", True),
    "pack_small_files": ("no-pack", False),
    "overwrite": ("overwrite", True),
    "overwrite_partitions": ("overwrite-partitions", True),
    "incremental": ("incremental", True),
    "allow_empty_overwrite": ("allow-empty-overwrite", True),
    "speculation": ("no-speculation", False),
}

# The keywords whose flag is repeated: the flag, and the function that lists its values.
_REPEATED: dict[str, tuple[str, Callable[[Any], Iterator[str]]]] = {
    "input": ("input", _one_or_many),
    "named_inputs": ("named-input", _named_paths),
    "named_input_formats": ("named-input-format", _pairs),
    "named_input_encodings": ("named-input-encoding", _pairs),
    "where": ("where", _one_or_many),
    "files": ("file", _side_files),
    "params": ("param", _pairs),
    "limits": ("limit", _pairs),
    "labels": ("label", _pairs),
    "mapper_args": ("mapper-arg", _one_or_many),
    "combiner_args": ("combiner-arg", _one_or_many),
    "reducer_args": ("reducer-arg", _one_or_many),
}
