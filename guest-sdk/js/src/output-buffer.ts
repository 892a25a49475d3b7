/** Pairs and counts on their way to the host, gathered into batches. */

import { columnOf } from "./bytes.ts";
import { codec } from "./codec.ts";
import type { Column, Host } from "./host.ts";
import { BATCH_ITEMS, type PairBuffer } from "./pair-buffer.ts";
import type { Key } from "./scalars.ts";
import type { Pairs } from "./step.ts";

/** The shuffle that a mapper's pairs go to. */
export interface Shuffle {
  reducers: number;
  partition?: (key: unknown, reducers: number) => number;
  secondarySort?: boolean;
}

/** Encodes and buffers what a task yields, writes and counts, until there is a batch for the host. */
export class OutputBuffer {
  /** The pairs that the task yields. */
  readonly main: PairBuffer;
  /** A buffer for each named output. A pair's folders are stored as its order key. */
  readonly #named = new Map<string, PairBuffer>();
  #counts = new Map<string, bigint>();
  /** While a transaction is open: its counts, and whether it has held back a flush. */
  #open: { counts: [string, bigint][]; isFull: boolean } | undefined;

  constructor(
    private readonly host: Host,
    shuffle?: Shuffle,
  ) {
    this.main = codec.newPairBuffer({
      isOrdered: shuffle?.secondarySort,
      isSortable: shuffle !== undefined,
      partition: shuffle?.partition && checkedPartitioner(shuffle.partition, shuffle.reducers),
      onFull: () => this.flush(),
    });
  }

  add(pairs: Pairs): void {
    this.main.add(pairs);
  }

  /** Adds a pair that is encoded already. Decoding it would turn the float 2.0 into the integer 2. */
  addEncoded(key: Uint8Array, value: Uint8Array): void {
    this.main.addEncoded(key, value);
  }

  /** Hands over whole columns of encoded pairs, in a task that neither partitions nor orders. */
  addBatch(keys: Column, values: Column): void {
    this.flush();
    const none = columnOf([]);
    this.host.emit(keys, none, values, none.ends);
  }

  addNamed(output: string, path: unknown[], key: unknown, value: unknown): void {
    let pairs = this.#named.get(output);
    if (!pairs) {
      pairs = codec.newPairBuffer({ isOrdered: true, onFull: () => this.flush() });
      this.#named.set(output, pairs);
    }
    pairs.add([[key, path, value]]);
  }

  count(name: string, amount: bigint): void {
    if (this.#open) return void this.#open.counts.push([name, amount]);
    this.#counts.set(name, (this.#counts.get(name) ?? 0n) + amount);
    if (this.#counts.size > BATCH_ITEMS) this.flush();
  }

  /** Rolls back whatever `work` added, if it throws. */
  transaction(work: () => void): void {
    const mainCount = this.main.count();
    const namedCounts = this.#named.size ? Array.from(this.#named.values(), (pairs) => pairs.count()) : [];
    const open = (this.#open = { counts: [], isFull: false });
    try {
      work();
    } catch (error) {
      this.main.truncate(mainCount);
      [...this.#named.values()].forEach((pairs, index) => pairs.truncate(namedCounts[index] ?? 0));
      throw error;
    } finally {
      this.#open = undefined;
    }
    for (const [name, amount] of open.counts as [string, bigint][]) this.count(name, amount);
    if (open.isFull) this.flush();
  }

  flush(): void {
    if (this.#open) return void (this.#open.isFull = true);
    if (this.main.count()) this.host.emit(...this.main.take());
    for (const [output, pairs] of this.#named) {
      if (!pairs.count()) continue;
      const [keys, folders, values] = pairs.take();
      this.host.emitTo(output, folders, keys, values);
    }
    for (const [name, amount] of this.#counts) this.host.count(name, amount);
    this.#counts.clear();
  }
}

function checkedPartitioner(choose: NonNullable<Shuffle["partition"]>, reducers: number) {
  return (key: Key): number => {
    const partition = choose(key, reducers);
    if (Number.isInteger(partition) && partition >= 0 && partition < reducers) return partition;
    throw new RangeError(`the partitioner chose ${partition}, but there are ${reducers} reducers`);
  };
}
