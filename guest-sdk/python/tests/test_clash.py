import random
from datetime import date
from decimal import Decimal
from itertools import combinations

import pytest

from shufflebox import Descending
from shufflebox._clash import check_sorted
from shufflebox._keys import encode_key

DAY = date(2026, 1, 2)


def complaint(keys, order_keys_of=None):
    try:
        check_sorted(sorted(map(encode_key, keys)), order_keys_of)
    except TypeError as error:
        return str(error)
    return None


def test_the_words_are_the_hosts():
    assert complaint([1, 1.0]) == (
        "the keys 1 and 1.0 mix int and float, so they would be grouped and sorted by type and not by value; "
        "convert them to one type"
    )
    assert complaint([1, 1.5], encode_key("a")) == (
        "the order keys 1 and 1.5 of the key 'a' mix int and float, so they would be sorted by type and not "
        "by value; convert them to one type"
    )


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ([1, 2, 3, 0.5, 2.0], "2 and 2.0 mix int and float"),
        ([1, 2, 2.5], "2 and 2.5 mix int and float"),
        ([1, True], "1 and True mix int and bool"),
        ([1, DAY, Decimal(1)], "1 and Decimal('1') mix int and Decimal"),
        (["a", b"a", b"b"], "b'a' and 'a' mix bytes and str"),
        ([(DAY, (1,)), (DAY, (1.0,))], "(2026-01-02, (1,)) and (2026-01-02, (1.0,)) mix int and float"),
        ([Descending(1), Descending(1.0)], "Descending(1.0) and Descending(1) mix float and int"),
        ([(float("nan"), 1), (float("nan"), 1.0)], "(nan, 1) and (nan, 1.0) mix int and float"),
        (["x" * 1000, b"x"], f"b'x' and '{'x' * 199}… mix bytes and str"),
    ],
)
def test_a_clash_names_both_keys_and_prefers_equal_ones(keys, named):
    assert complaint(keys).startswith(f"the keys {named}, ")


@pytest.mark.parametrize(
    "keys",
    [
        [],
        [1, 1, 2**100, -1],
        [("age", 31), ("height", 1.8)],
        [None, (), "a", 1, DAY, Descending(1.0), ((1.0,),)],
        [((1,), 1), ((1, 1.0),)],
    ],
)
def test_keys_whose_order_no_type_of_number_or_string_decides_pass(keys):
    assert complaint(keys) is None


def clash(a, b):
    if type(a) is type(b) is tuple:
        differing = (pair for pair in zip(a, b, strict=False) if repr(pair[0]) != repr(pair[1]))
        return clash(*next(differing, (None, None)))
    if type(a) is type(b) is Descending:
        return clash(a.value, b.value)
    types = {type(a), type(b)}
    return len(types) == 2 and (types <= {int, float, bool, Decimal} or types == {str, bytes})


def test_it_agrees_with_comparing_every_two_keys():
    chance = random.Random(1)
    scalars = [None, "a", "b", b"a", 1, 2, 1.0, True, Decimal(1), DAY]

    def element():
        scalar = chance.choice(scalars)
        return chance.choice([scalar, scalar, (scalar,), Descending(scalar)])

    outcomes = set()
    for _ in range(300):
        keys = [(chance.choice(["a", "b", 1]), element()) for _ in range(5)]
        expected = any(clash(a, b) for a, b in combinations(keys, 2))
        assert (complaint(keys) is not None) == expected, keys
        outcomes.add(expected)
    assert outcomes == {False, True}
