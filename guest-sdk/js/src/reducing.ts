/** Runs a reduce task, and the combiner on the groups that the host hands over. */

import { itemOf } from "./bytes.ts";
import { codec } from "./codec.ts";
import type { Column, Groups } from "./host.ts";
import type { AnyStep, Stage } from "./model.ts";
import type { PairBuffer } from "./pair-buffer.ts";
import { start } from "./step.ts";
import type { Attempt } from "./task.ts";

const { keyAt, valueAt } = codec;

/** Where `combineGroups` encodes its values. A native buffer is never freed, so there is only one. */
let merged: PairBuffer | undefined;

/** Merges each key's values into one. */
export function combineGroups(
  combine: NonNullable<Stage["combine"]>,
  { ends, values }: Groups,
  attempt: Attempt,
): Column {
  const out = (merged ??= codec.newPairBuffer({ onFull: () => undefined }));
  out.truncate(0);
  let index = 0;
  for (attempt.item = 0; attempt.item < ends.length; attempt.item++) {
    const end = ends[attempt.item];
    let total: unknown = valueAt(values, index++);
    while (index < end) total = combine(total, valueAt(values, index++));
    out.add([[null, total]]);
  }
  attempt.item = undefined;
  return out.take()[2];
}

/** Runs a reduce task that has no reducer: emits each pair as it is, without decoding it. */
export function identityReduce({ host, output }: Attempt): void {
  for (let batch; (batch = host.readGroups());) {
    const { ends, values } = batch;
    const keys = codec.recodeKeys(batch.keys, false);
    if (keys.ends.length === values.ends.length) {
      output.addBatch(keys, values);
      continue;
    }
    for (let group = 0, index = 0; group < ends.length; group++) {
      while (index < ends[group]) output.addEncoded(itemOf(keys, group), itemOf(values, index++));
    }
  }
}

/** Feeds a reducer each key with an iterator over its values, which may span batches. */
export class ReduceTask {
  #batch: Groups | undefined;
  #group = 0;
  /** The index of the next value in the batch. */
  #next = 0;

  constructor(
    private readonly stage: Stage,
    private readonly attempt: Attempt,
  ) {}

  run(step: AnyStep): void {
    const { attempt } = this;
    const reducer = start(step, "reduce");
    for (this.#readBatch(); this.#batch; this.#nextGroup()) {
      attempt.output.add(reducer.each(keyAt(this.#batch.keys, this.#group), this.#values()));
    }
    attempt.output.add(reducer.finish());
  }

  *#values(): Generator {
    for (let batch; (batch = this.#batchWithValue());) {
      const index = this.#next++;
      const value = valueAt(batch.values, index);
      yield this.stage.secondarySort ? [keyAt(batch.orders, index), value] : value;
    }
  }

  /** The batch that holds the current key's next value, if it has one. */
  #batchWithValue(): Groups | undefined {
    const batch = this.#batch;
    if (!batch || this.#next < batch.ends[this.#group]) return batch;
    return batch.unfinished && this.#group === batch.ends.length - 1 ? this.#readBatch() : undefined;
  }

  #nextGroup(): void {
    for (let batch; (batch = this.#batchWithValue());) this.#next = batch.ends[this.#group];
    this.attempt.item = ++this.#group;
    if (this.#group === this.#batch?.ends.length) this.#readBatch();
  }

  #readBatch(): Groups | undefined {
    this.#batch = this.attempt.host.readGroups();
    this.#group = this.#next = 0;
    this.attempt.item = this.#batch && 0;
    return this.#batch;
  }
}
