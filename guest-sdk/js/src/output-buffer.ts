/** Pairs and counts on their way to the host, gathered into batches. */

import { Writer } from "./bytes.ts";
import type { Column, Host } from "./host.ts";
import { decodeKey, writeKey } from "./keys.ts";
import type { Pairs } from "./step.ts";
import { writeValue } from "./values.ts";

const BATCH_BYTES = 256 << 10;
const BATCH_ITEMS = 8192;

export function checkShape(pair: unknown, length: number): asserts pair is unknown[] {
  if (Array.isArray(pair) && pair.length === length) return;
  const found = Array.isArray(pair) ? `an array of ${pair.length}` : `a value of type ${typeof pair}`;
  throw new TypeError(
    `expected yield [${length === 2 ? "key, value" : "key, order, value"}], but got ${found}`,
  );
}

/** The settings by which a mapper's pairs are partitioned and ordered. A reducer's have none. */
export interface Shuffle {
  partition?: (key: unknown, reducers: number) => number;
  secondarySort?: boolean;
}

/** The buffered pairs of one named output. */
type Named = [output: string, folders: Writer, keys: Writer, values: Writer];

/** Encodes and buffers what a task yields, writes and counts, until there is a batch for the host. */
export class OutputBuffer {
  readonly #keys = new Writer();
  readonly #orders = new Writer();
  readonly #values = new Writer();
  readonly #partitions: number[] = [];
  readonly #named = new Map<string, Named>();
  readonly #writers = [this.#keys, this.#orders, this.#values];
  #counts = new Map<string, bigint>();
  #inTransaction = false;

  constructor(
    private readonly host: Host,
    private readonly shuffle: Shuffle,
    private readonly reducers: number,
  ) {}

  add(pairs: Pairs): void {
    const length = this.shuffle.secondarySort ? 3 : 2;
    for (const pair of pairs ?? []) {
      checkShape(pair, length);
      writeKey(this.#keys, pair[0]);
      writeValue(this.#values, pair[length - 1]);
      if (length === 3) {
        writeKey(this.#orders, pair[1]);
        this.#orders.end();
      }
      this.#endPair();
    }
  }

  /** Adds a pair that is encoded already. Decoding it would forget that a whole number is a float. */
  addEncoded(keyBytes: Uint8Array, valueBytes: Uint8Array): void {
    this.#keys.bytes(keyBytes);
    this.#values.bytes(valueBytes);
    this.#endPair();
  }

  /** Hands over whole columns of encoded pairs, in a task that neither partitions nor orders. */
  addBatch(keys: Column, values: Column): void {
    this.flush();
    const none = { data: new Uint8Array(), ends: new Uint32Array() };
    this.host.emit(keys, none, values, none.ends);
  }

  #endPair(): void {
    if (this.shuffle.partition) {
      // Decoded, so that keys which are equal to the shuffle look alike here too.
      const key = decodeKey(this.#keys.data.slice(this.#keys.ends.at(-1) ?? 0, this.#keys.length));
      const partition = this.shuffle.partition(key, this.reducers);
      if (!Number.isInteger(partition) || partition < 0 || partition >= this.reducers) {
        throw new RangeError(`the partitioner chose ${partition}, but there are ${this.reducers} reducers`);
      }
      this.#partitions.push(partition);
    }
    this.#keys.end();
    this.#values.end();
    this.#flushIfFull(this.#keys, this.#orders, this.#values);
  }

  addNamed(output: string, path: unknown[], key: unknown, value: unknown): void {
    const [, folders, keys, values] = this.#namedBatch(output);
    const items = keys.ends.length;
    try {
      writeKey(folders, path);
      writeKey(keys, key);
      writeValue(values, value);
    } catch (error) {
      // The job may catch this and go on.
      for (const writer of [folders, keys, values]) writer.truncate(items);
      throw error;
    }
    folders.end();
    keys.end();
    values.end();
    this.#flushIfFull(keys, folders, values);
  }

  #namedBatch(output: string): Named {
    let batch = this.#named.get(output);
    if (!batch) this.#named.set(output, (batch = [output, new Writer(), new Writer(), new Writer()]));
    return batch;
  }

  count(name: string, amount: bigint): void {
    this.#counts.set(name, (this.#counts.get(name) ?? 0n) + amount);
    if (this.#counts.size > BATCH_ITEMS) this.flush();
  }

  #flushIfFull(keys: Writer, others: Writer, values: Writer): void {
    if (keys.ends.length > BATCH_ITEMS || keys.length + others.length + values.length > BATCH_BYTES)
      this.flush();
  }

  /** Takes back whatever `work` added, if it throws. */
  transaction(work: () => void): void {
    const items = new Map(this.#allWriters().map((writer) => [writer, writer.ends.length]));
    const [partitions, counts] = [this.#partitions.length, new Map(this.#counts)];
    this.#inTransaction = true;
    try {
      work();
    } catch (error) {
      for (const writer of this.#allWriters()) writer.truncate(items.get(writer) ?? 0);
      [this.#partitions.length, this.#counts] = [partitions, counts];
      throw error;
    } finally {
      this.#inTransaction = false;
    }
    if (this.#allWriters().some((writer) => writer.length > BATCH_BYTES)) this.flush();
  }

  #allWriters(): Writer[] {
    return [...this.#writers, ...[...this.#named.values()].flatMap(([, ...writers]) => writers)];
  }

  flush(): void {
    if (this.#inTransaction) return;
    if (this.#keys.ends.length) {
      const partitions = new Uint32Array(this.#partitions.splice(0));
      this.host.emit(this.#keys.take(), this.#orders.take(), this.#values.take(), partitions);
    }
    for (const [output, folders, keys, values] of this.#named.values()) {
      if (keys.ends.length) this.host.emitTo(output, folders.take(), keys.take(), values.take());
    }
    this.#named.clear();
    for (const [name, amount] of this.#counts) this.host.count(name, amount);
    this.#counts.clear();
  }
}
