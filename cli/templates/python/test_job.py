from job import job

from shufflebox.testing import run


def test_counts_words():
    assert run(job, "to be or\nnot to be").pairs == [("be", 2), ("not", 1), ("or", 1), ("to", 2)]
