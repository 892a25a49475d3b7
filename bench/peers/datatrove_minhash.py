"""datatrove's four MinHash steps, with the example `dedup`'s settings: `INPUT OUTPUT CORES SCRATCH`."""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def main(folder: str, output: str, cores: str, scratch: str) -> None:
    config = minhash.MinhashConfig(n_grams=5, num_buckets=14, hashes_per_bucket=8)
    signatures, buckets, removals = (f"{scratch}/{name}" for name in ("signatures", "buckets", "removals"))
    files = len(list(Path(folder).iterdir()))
    steps = [
        (files, [JsonlReader(folder), minhash.MinhashDedupSignature(signatures, config=config)]),
        (config.num_buckets, [minhash.MinhashDedupBuckets(signatures, buckets, config=config)]),
        (1, [minhash.MinhashDedupCluster(buckets, removals, config=config)]),
        (
            files,
            [
                JsonlReader(folder),
                minhash.MinhashDedupFilter(removals),
                JsonlWriter(output, compression=None),
            ],
        ),
    ]
    for index, (tasks, pipeline) in enumerate(steps):
        logs = f"{scratch}/logs-{index}"
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=min(tasks, int(cores)), logging_dir=logs).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
