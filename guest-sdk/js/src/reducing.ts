/** Runs a reduce task, and the combiner when the host merges spills. */

import { encoded, itemOf, Writer } from "./bytes.ts";
import type { Column, Groups } from "./host.ts";
import { decodeKey } from "./keys.ts";
import type { Stage } from "./model.ts";
import { start } from "./step.ts";
import type { Attempt } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

export function combineGroups(combine: NonNullable<Stage["combine"]>, { ends, values }: Groups): Column {
  const out = new Writer();
  let index = 0;
  for (const end of ends) {
    const first = itemOf(values, index++);
    if (index === end) {
      out.bytes(first);
    } else {
      let total: unknown = decodeValue(first);
      while (index < end) total = combine(total, decodeValue(itemOf(values, index++)));
      writeValue(out, total);
    }
    out.end();
  }
  return out.take();
}

export class ReduceTask {
  #batch: Groups | undefined;
  #group = 0;
  /** The index of the next value in the batch. */
  #next = 0;

  constructor(
    private readonly stage: Stage,
    private readonly attempt: Attempt,
  ) {}

  run(): void {
    const { attempt, stage } = this;
    const reducer = stage.reduce && start(stage.reduce, "reduce");
    for (this.#readBatch(); this.#batch; this.#nextGroup()) {
      const key = itemOf(this.#batch.keys, this.#group);
      if (reducer) attempt.outbox.add(reducer.each(decodeKey(key), this.#values()));
      else this.#passOn(key);
    }
    attempt.outbox.add(reducer?.finish());
  }

  #passOn(key: Uint8Array): void {
    const { combine } = this.stage;
    if (combine) {
      const values = this.#values();
      let total = values.next().value as unknown;
      for (const value of values) total = combine(total, value);
      return this.attempt.outbox.addEncoded(key, encoded(writeValue, total));
    }
    for (let batch; (batch = this.#batchWithValue());) {
      this.attempt.outbox.addEncoded(key, itemOf(batch.values, this.#next++));
    }
  }

  *#values(): Generator {
    for (let batch; (batch = this.#batchWithValue());) {
      const index = this.#next++;
      const value = decodeValue(itemOf(batch.values, index));
      yield this.stage.secondarySort ? [decodeKey(itemOf(batch.orders, index)), value] : value;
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
