"""Uses three packages whose C is compiled from their source distributions."""

import regex
import xxhash

from shufflebox import Job, Stage


def digests(line):
    import mmh3

    hashes = xxhash.xxh64_hexdigest(line.encode()), xxhash.xxh3_128_hexdigest(line.encode()), mmh3.hash(line)
    yield ",".join(regex.findall(r"\p{Greek}+|(?:fox){e<=1}", line)), hashes


job = Job(Stage(map=digests))
