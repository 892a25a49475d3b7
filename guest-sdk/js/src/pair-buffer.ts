/** Encoded pairs on their way to the host. `../native/pairs.c` is the twin that tasks use. */

import { Writer } from "./bytes.ts";
import type { Column } from "./host.ts";
import { decodeKey, writeKey } from "./keys.ts";
import type { Key } from "./scalars.ts";
import type { Pairs } from "./step.ts";
import { writeValue } from "./values.ts";

const BATCH_BYTES = 256 << 10;
export const BATCH_ITEMS = 8192;

/** What a buffer's pairs are like. */
export interface PairSettings {
  /** Whether each has an order key between its key and its value. */
  isOrdered?: boolean;
  /** Whether they go to a shuffle, and so need keys in the sortable form. */
  isSortable?: boolean;
  /** The partitioner. It gets the decoded key, so that keys which the shuffle treats as equal look the same. */
  partition?: (key: Key) => number;
  /** Called after each added pair while the buffer holds a full batch. */
  onFull: () => void;
}

/** Gathers pairs in columns. A pair that cannot be added leaves nothing behind. */
export interface PairBuffer {
  add(pairs: Pairs): void;
  /** Adds a pair that has no order key, and whose key is in the buffer's form. */
  addEncoded(key: Uint8Array, value: Uint8Array): void;
  count(): number;
  /** Keeps the first `count` pairs. */
  truncate(count: number): void;
  /** Returns the buffered pairs as columns, and empties the buffer. */
  take(): [keys: Column, orders: Column, values: Column, partitions: Uint32Array];
}

/** The items of what a job yielded, which must be an array of `length`. */
export function checkShape(pair: unknown, length: number): unknown[] {
  if (Array.isArray(pair) && pair.length === length) return Array.from(pair);
  const found = Array.isArray(pair) ? `an array of ${pair.length}` : `a value of type ${typeof pair}`;
  throw new TypeError(
    `expected yield [${length === 2 ? "key, value" : "key, order, value"}], but got ${found}`,
  );
}

/** The `PairBuffer` of unit tests. */
export class PortablePairBuffer implements PairBuffer {
  readonly #keys = new Writer();
  readonly #orders = new Writer();
  readonly #values = new Writer();
  readonly #partitions: number[] = [];

  constructor(private readonly settings: PairSettings) {}

  add(pairs: Pairs): void {
    const { isOrdered, isSortable } = this.settings;
    for (const pair of pairs ?? []) {
      const items = checkShape(pair, isOrdered ? 3 : 2);
      this.#commit(() => {
        writeKey(this.#keys, items[0], isSortable);
        if (isOrdered) writeKey(this.#orders, items[1], isSortable);
        writeValue(this.#values, items.at(-1));
      });
    }
  }

  addEncoded(key: Uint8Array, value: Uint8Array): void {
    this.#commit(() => {
      this.#keys.bytes(key);
      this.#values.bytes(value);
    });
  }

  #commit(write: () => void): void {
    const { isOrdered, partition, onFull } = this.settings;
    const [keys, orders, values] = [this.#keys, this.#orders, this.#values];
    const start = keys.length;
    try {
      write();
      if (partition) this.#partitions.push(partition(decodeKey(keys.data.slice(start, keys.length))));
    } catch (error) {
      this.truncate(this.count());
      throw error;
    }
    for (const column of isOrdered ? [keys, orders, values] : [keys, values]) column.end();
    if (this.count() > BATCH_ITEMS || keys.length + orders.length + values.length > BATCH_BYTES) onFull();
  }

  count(): number {
    return this.#keys.ends.length;
  }

  truncate(count: number): void {
    this.#keys.truncate(count);
    this.#orders.truncate(this.settings.isOrdered ? count : 0);
    this.#values.truncate(count);
    this.#partitions.splice(count);
  }

  take(): [Column, Column, Column, Uint32Array] {
    const partitions = new Uint32Array(this.#partitions.splice(0));
    return [this.#keys.take(), this.#orders.take(), this.#values.take(), partitions];
  }
}
