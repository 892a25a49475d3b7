/** From the host's batches to the records that a mapper gets. */

import { itemOf } from "./bytes.ts";
import { codec } from "./codec.ts";
import type { Column, Kind, Records } from "./host.ts";

/** Makes the function that calls `use` with a batch's record: the record alone, or its key and value. */
export function recordReader<T>(
  { keys, values }: Records,
  kind: Kind,
  binary: boolean | undefined,
  use: (...record: unknown[]) => T,
): (index: number) => T {
  const { keyAt, valueAt, textAt } = codec;
  if (kind === "rows") return (index) => use(valueAt(values, index));
  if (kind === "pairs") return (index) => use(keyAt(keys, index), valueAt(values, index));
  const plainAt: (column: Column, index: number) => unknown = binary || kind === "chunks" ? itemOf : textAt;
  if (kind === "key-value") {
    return (index) => use(plainAt(keys, index) ?? notText(), plainAt(values, index) ?? notText());
  }
  return (index) => use(plainAt(values, index) ?? notText());
}

function notText(): never {
  const advice = "name its encoding with --encoding, or give the stage binary: true";
  throw new TypeError(`the record is not UTF-8: ${advice}`);
}

/** One file of a `raw` input, as its consecutive pieces. */
export class RawFile implements IterableIterator<Uint8Array> {
  #batch: Records | undefined;
  #ended = false;

  constructor(
    first: Records,
    private readonly read: () => Records | undefined,
  ) {
    this.#batch = first;
  }

  [Symbol.iterator](): this {
    return this;
  }

  next(): IteratorResult<Uint8Array> {
    if (!this.#ended && !this.#batch) {
      this.#batch = this.read();
      this.#ended = !this.#batch || this.#batch.source !== undefined;
    }
    if (this.#ended || !this.#batch) return { done: true, value: undefined };
    const value = this.#batch.values.data;
    this.#batch = undefined;
    return { done: false, value };
  }

  /** Skips the rest of this file, and returns the first batch of the next file. */
  following(): Records | undefined {
    while (!this.#ended) this.next();
    return this.#batch;
  }
}
