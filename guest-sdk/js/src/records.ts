/** From the host's batches to the records that a mapper gets. */

import { fromUtf8, itemOf } from "./bytes.ts";
import type { Kind, Records } from "./host.ts";
import { decodeKey } from "./keys.ts";
import { decodeValue } from "./values.ts";

/** A mapper's arguments for one record: the record alone, or its key and value. */
export function recordAt({ keys, values }: Records, index: number, kind: Kind, binary = false): unknown[] {
  const value = itemOf(values, index);
  if (kind === "rows") return [decodeValue(value)];
  if (kind === "pairs") return [decodeKey(itemOf(keys, index)), decodeValue(value)];
  const plain = binary || kind === "chunks" ? (bytes: Uint8Array) => bytes : text;
  return kind === "key-value" ? [plain(itemOf(keys, index)), plain(value)] : [plain(value)];
}

function text(record: Uint8Array): string {
  try {
    return fromUtf8(record);
  } catch (cause) {
    const advice = "name its encoding with --encoding, or give the stage binary: true";
    throw new TypeError(`the record is not UTF-8: ${advice}`, { cause });
  }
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
    const value = new Uint8Array(this.#batch.values.data);
    this.#batch = undefined;
    return { done: false, value };
  }

  /** Passes over what is unread, and returns the first batch of the next file. */
  following(): Records | undefined {
    while (!this.#ended) this.next();
    return this.#batch;
  }
}
