from collections import Counter
from decimal import Decimal
from itertools import accumulate
from operator import add
from random import Random

import pytest

from shufflebox import Descending, Each, Input, Job, Stage, task
from shufflebox._failure import problem
from shufflebox._host import Groups, pack
from shufflebox.testing import run


def words(line):
    for word in line.split():
        yield word, 1


def listed(key, values):
    yield key, list(values)


def test_stages_follow_each_other_and_parameters_shape_the_job():
    def job(params):
        def double(key, count):
            yield key, 2 * count

        return Job(Stage(map=words, combine=add), *[Stage(map=double)] * int(params["rounds"]))

    assert run(job, "b a b", params={"rounds": "3"}).pairs == [("a", 8), ("b", 16)]
    with pytest.raises(KeyError, match="--param rounds=VALUE"):
        run(job)


def test_a_stage_without_a_mapper_passes_records_on():
    assert run(Job(Stage(total_order=True)), "b\na\nb").pairs == [("a", None), ("b", None), ("b", None)]
    assert run(Job(Stage(), inputs={"main": Input("key-value")}), "k\tv\tw").pairs == [("k", "v\tw")]
    assert run(Job(Stage(), Stage(reduce=listed)), [(1, "x"), (1, "y")]).pairs == [(1, ("x", "y"))]


def test_a_combiner_leaves_the_reducer_one_value_for_each_key():
    # While records may be skipped, the guest's own table combines nothing.
    job = Job(Stage(map=words, combine=add, reduce=listed))
    assert run(job, "b a b\nb", skip_bad_records=True).pairs == [("a", (1,)), ("b", (3,))]


def test_an_own_partitioner_places_keys():
    job = Job(
        Stage(map=words, combine=add, partition=lambda word, reducers: len(word) % reducers, reducers=2)
    )
    assert run(job, "a bb a cc").pairs == [("bb", 1), ("cc", 1), ("a", 2)]
    with pytest.raises(ValueError, match="chose 7, but there are 1 reducers"):
        run(Job(Stage(map=words, partition=lambda *_: 7)), "a")


def test_a_secondary_sort_orders_values():
    job = Job(Stage(map=lambda n, text: [("k", Descending(n), text)], secondary_sort=True, reduce=listed))
    assert run(job, [(1, "low"), (2, "high")]).pairs == [("k", ((2, "high"), (1, "low")))]


def test_a_reducer_may_leave_values_unread():
    job = Job(Stage(reduce=lambda key, values: [(key, next(values))]))
    assert run(job, [("a", 1), ("a", 2), ("a", 3), ("b", 4)]).pairs == [("a", 1), ("b", 4)]


def test_a_class_is_set_up_and_finished():
    class Longest:
        def __init__(self):
            self.best = task.side_file("start").read(1, 2).decode()

        def map(self, line):
            self.best = max(self.best, line, key=len)

        def finish(self):
            yield self.best, task.side_file("start").size

    assert run(Job(Stage(map=Longest)), "a\nb", side_files={"start": "wxyz"}).pairs == [("xy", 4)]
    with pytest.raises(FileNotFoundError, match="--file start=PATH"):
        run(Job(Stage(map=Longest)))


def test_each_input_has_its_mapper_and_records_know_their_place():
    def place(_record):
        yield task.input, (task.file, task.offset, task.folders)

    job = Job(Stage(map={"main": place, "rows": lambda row: [("rows", row["a"])]}))
    result = run(job, {"dt=1/a.txt": "ab\nc"}, inputs={"rows": [{"a": 5}]})
    here = [("main", ("dt=1/a.txt", offset, {"dt": "1"})) for offset in (0, 3)]
    assert result.pairs == [*here, ("rows", 5)]


def test_a_missing_column_lists_the_others():
    with pytest.raises(KeyError, match="no column 'c': the row has a, b"):
        run(Job(Stage(map=lambda row: [(row["c"], 1)])), [{"a": 1, "b": 2}])


def test_raw_files_are_streams():
    job = Job(Stage(map=lambda file: [(task.file, file.read(2))]), inputs={"main": Input("raw")})
    assert run(job, {"a": b"xyz", "b": b""}).pairs == [("a", b"xy"), ("b", b"")]


def test_a_skipped_record_leaves_nothing_behind():
    def eager(line):
        task.count("seen")
        task.emit_to("copy", line, None, {"size": len(line)})
        yield "sum", 100
        yield "sum", int(line)

    result = run(Job(Stage(map=eager, combine=add)), b"1\nx\n\xff\n2", skip_bad_records=True)
    assert result.pairs == [("sum", 203)]
    assert result.counters == {"seen": 2}
    assert result.outputs == {"copy/size=1": [("1", None), ("2", None)]}
    assert "invalid literal" in result.skipped[0] and "not UTF-8" in result.skipped[1]


@pytest.mark.parametrize("combine", [None, add])
@pytest.mark.parametrize("pair", ["ab", b"ab", ("a", 1, 2), 5])
def test_a_misshapen_pair_is_refused(pair, combine):
    with pytest.raises(TypeError, match="expected `yield key, value`"):
        run(Job(Stage(map=lambda _: [pair], combine=combine)), "line")


def test_stop_iteration_does_not_end_the_input_silently():
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(Job(Stage(map=lambda _: next(iter(())))), "line")


@pytest.mark.parametrize("combine", [None, add])
@pytest.mark.parametrize("keys", [(1, 1.0), (1, True), (b"a", "a")])
def test_keys_that_only_their_types_tell_apart_are_refused(keys, combine):
    job = Job(Stage(map=lambda _: [(key, 1) for key in keys], combine=combine, reducers=1))
    with pytest.raises(TypeError, match=f"keys {keys[0]!r} and {keys[1]!r} mix"):
        run(job, "x\ny")


def returns_a_pair(line):
    return (line, "b"), (1, 2)


def returns_a_dict(line):
    return {(line, "b"): 1}


def returns_after_yielding(line):
    yield line, 1
    return line, 2


def yields_a_set(line):
    yield line, 1
    yield line, {2}


@pytest.mark.parametrize("combine", [None, add])
@pytest.mark.parametrize(
    ("mapper", "message", "line"),
    [
        (returns_a_pair, "say `yield key, value` in place of `return`", "def returns_a_pair"),
        (returns_a_dict, "say `yield key, value` in place of `return`", "def returns_a_dict"),
        (returns_after_yielding, "which is dropped", "def returns_after_yielding"),
        (yields_a_set, "cannot hold a set", "yield line, {2}"),
        (lambda line: [(line, {3})], "cannot hold a set", "[(line, {3})]"),
    ],
)
def test_a_wrong_result_is_refused_at_the_authors_line(mapper, message, line, combine):
    with pytest.raises(TypeError, match=message) as caught:
        run(Job(Stage(map=mapper, combine=combine)), "a")
    # Without this test's own frame.
    stack = problem(caught.value.with_traceback(caught.tb.tb_next)).stack
    assert line in stack and stack.count("File ") == 1


def test_the_combiner_sees_a_copy_with_the_types_of_the_shuffle():
    def reuse(line):
        shared = [line]
        yield "k", shared
        shared.clear()

    assert run(Job(Stage(map=reuse, combine=tuple.__add__)), "a\nb").pairs == [("k", ("a", "b"))]


@pytest.mark.parametrize("distinct", [50, 500, 50_000])
def test_counts_are_right_when_the_table_overflows(distinct):
    random = Random(distinct)
    files = {f"f{file}": [f"é{random.randrange(distinct)}" for _ in range(500)] for file in range(6)}
    expected = Counter(word for lines in files.values() for word in lines)
    assert run(Job(Stage(map=words, combine=add)), files, memory=100_000).pairs == sorted(expected.items())


@pytest.mark.parametrize("combine", [None, add, max])
@pytest.mark.parametrize("value", [1, 1.0, 2])
@pytest.mark.parametrize("kind", [str, int])
def test_each_is_one_pair_for_each_key(combine, value, kind):
    lines = [" ".join(str(n * line % 90) for n in range(line % 200)) for line in range(0, 400, 7)]

    def result(mapper):
        return repr(run(Job(Stage(map=mapper, combine=combine)), lines, memory=20_000).pairs)

    one_by_one = result(lambda line: [(kind(word), value) for word in line.split()])
    assert result(lambda line: [(Each(map(kind, line.split())), value)]) == one_by_one


def test_a_reducer_gets_small_counts_among_other_values():
    values = [0, 127, 128, 1, 2, -1, "\0\1", (3, 4), 5, None, 6]
    assert run(Job(Stage(reduce=listed)), [("k", value) for value in values]).pairs == [("k", tuple(values))]


@pytest.mark.parametrize("size", [2, 3, 5, 100])
def test_a_reducer_gets_whole_groups_wherever_batches_end(monkeypatch, size):
    def batches(pairs):
        for start in range(0, len(pairs), size):
            batch, following = pairs[start : start + size], pairs[start + size : start + size + 1]
            counts = Counter(key for _, key, _, _ in batch)
            unfinished = [key for _, key, _, _ in following] == [batch[-1][1]]
            values = pack([value for *_, value in batch])
            yield Groups(pack(list(counts)), list(accumulate(counts.values())), pack([]), values, unfinished)

    monkeypatch.setattr("shufflebox.testing._groups", lambda pairs: list(batches(pairs)))
    groups = [(key, tuple(range(125, 125 + length))) for key, length in enumerate([1, 4, 1, 1, 7, 2])]
    pairs = [(key, value) for key, values in groups for value in values]
    assert run(Job(Stage(reduce=listed)), pairs).pairs == groups
    assert run(Job(Stage(reducers=1)), pairs).pairs == pairs
    assert run(Job(Stage(reduce=lambda key, _: [(key, 0)])), pairs).pairs == [(key, 0) for key, _ in groups]


@pytest.mark.parametrize(("pair", "blamed"), [(("\ud800", 1), 7), ((object(), 1), 7), (("6", 1), None)])
def test_a_record_is_blamed_only_for_its_own_pair(monkeypatch, pair, blamed):
    items = []
    monkeypatch.setattr("shufflebox.testing._Host.fail", lambda _, problem: items.append(problem.item))
    # What this combiner gives fails only later, when the full table is encoded.
    job = Job(Stage(map=lambda line: [pair if line == "7" else (line, 1)], combine=lambda a, b: {a, b}))
    with pytest.raises((TypeError, UnicodeEncodeError)):
        run(job, [str(number) for number in range(200)], memory=20_000)
    assert items == [blamed]


def test_a_traceback_shows_the_authors_frames_only():
    def broken(line):
        yield line, 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        run(Job(Stage(map=broken)), "a")
    report = problem(caught.value)
    assert report.message == "ZeroDivisionError: division by zero"
    assert "yield line, 1 / 0" in report.stack and "_mapping.py" not in report.stack


def test_a_partitioner_sees_equal_keys_alike():
    seen = set()

    def partition(key, _reducers):
        seen.add(repr(key))
        return 0

    def spellings(_line):
        yield ["a", Decimal("1.5")], 1
        yield ("a", Decimal("1.50")), 1

    run(Job(Stage(map=spellings, partition=partition)), "x")
    assert seen == {"('a', Decimal('1.5'))"}


def test_a_note_does_not_replace_its_error():
    error = ValueError("bad price")
    error.add_note("a note")
    assert problem(error).message == "ValueError: bad price"


def test_the_helper_refuses_text_that_it_cannot_read_as_the_host_would():
    with pytest.raises(ValueError, match="cannot read text as key-value:separator=;"):
        run(Job(Stage(), inputs={"main": Input(format="key-value:separator=;")}), "k;v")
