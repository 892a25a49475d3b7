"""A Bloom filter of one side's keys, for a join whose sides are both too large to broadcast.

Each key sets four bits of one word. A stage of its own makes the filter: each mapper sets the bits of the
keys that it reads, and a combiner merges their words.
"""

from array import array
from collections.abc import Callable
from hashlib import blake2b
from operator import or_
from pickle import loads
from typing import Any, NamedTuple

from .._accelerated import encode_key
from .flow import Chain, Channel, Pairs
from .planner import Draft, Planner
from .shuffles import combine
from .step import unwrap_key, wrap_key

_KEYS_PER_WORD = 4
"""The target load, which gives a false-positive rate of about 1 in 150."""
_MOST_KEYS_PER_WORD = 16
"""Above this load the false-positive rate passes 1 in 6, and the filter is not worth a stage."""
_CHUNK_BYTES = 1024


class PlannedFilter(NamedTuple):
    """The stage that makes a filter, and the filter's size."""

    stage: Draft
    words: int

    def load(self) -> Callable[[Any], bool]:
        """Loads the filter and returns its membership test, which has no false negatives."""
        bits = bytearray(8 * self.words)
        for _, chunk in self.stage.broadcast_pairs():
            start, number = loads(chunk)
            end = min(start + _CHUNK_BYTES, len(bits))
            bits[start:end] = number.to_bytes(end - start)
        words = memoryview(bits).cast("Q")

        def may_contain(key: Any) -> bool:
            word, mask = _locate(key, self.words)
            return words[word] & mask == mask

        return may_contain


def plan(keys: Draft, planner: Planner) -> PlannedFilter | None:
    """Adds the stage that builds a Bloom filter of a measured side's keys, unless there are too many."""
    count, most_words = planner.size_of(keys).records, min(planner.memory // 16, 64 << 20) // 8
    if count > most_words * _MOST_KEYS_PER_WORD:
        return None
    size = max(min(count // _KEYS_PER_WORD, most_words), 1)

    def build(rest: Chain) -> Chain:
        words = array("Q", bytes(8 * size))

        def push(pair: Any) -> Pairs:
            word, mask = _locate(unwrap_key(pair[0]), size)
            words[word] |= mask
            return ()

        def finish() -> Pairs:
            bits = words.tobytes()
            for start in range(0, len(bits), _CHUNK_BYTES):
                yield from rest.push((start, int.from_bytes(bits[start : start + _CHUNK_BYTES])))
            yield from rest.finish()

        return Chain(push, finish)

    merged = combine([Channel(keys).then(build)], planner, or_, grows=False, role=", filter of keys")
    planner.materialize(merged)
    return PlannedFilter(merged.draft, size)


def _locate(key: Any, words: int) -> tuple[int, int]:
    digest = blake2b(encode_key(wrap_key(key)), digest_size=8).digest()
    mask = 1 << (digest[0] & 63) | 1 << (digest[1] & 63) | 1 << (digest[2] & 63) | 1 << (digest[3] & 63)
    return int.from_bytes(digest[4:]) % words, mask
