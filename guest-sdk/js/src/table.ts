/** The combining table. `../native/table.c` is the twin that tasks use. */

import { encoded, toLatin1 } from "./bytes.ts";
import { writeKey } from "./keys.ts";
import { checkShape, type PairBuffer } from "./pair-buffer.ts";
import type { Pairs } from "./step.ts";
import { decodeValue, writeValue } from "./values.ts";

const ENTRY_BYTES = 32;

/**
 * Merges the values of equal keys. It copies each value, so that the combiner may change it, and sees the same types as
 * it does after the shuffle.
 */
export interface Table {
  add(pairs: Pairs): void;
  /** Moves its pairs, in the order of their keys' arrival, to a buffer that takes sortable keys. */
  drain(into: PairBuffer): [pairs: number, merges: number];
}

/** The `Table` of unit tests. */
export class PortableTable implements Table {
  readonly #entries = new Map<string, { key: Uint8Array; value: unknown }>();
  #bytes = 0;
  #merges = 0;

  constructor(
    private readonly combine: (a: unknown, b: unknown) => unknown,
    private readonly budget: number,
    private readonly onFull: () => void,
  ) {}

  add(pairs: Pairs): void {
    for (const pair of pairs ?? []) {
      const items = checkShape(pair, 2);
      const key = encoded((out, item) => writeKey(out, item, true), items[0]);
      const value = encoded(writeValue, items[1]);
      const entry = this.#entries.get(toLatin1(key));
      if (entry) {
        entry.value = this.combine(entry.value, decodeValue(value));
        this.#merges++;
      } else {
        this.#entries.set(toLatin1(key), { key, value: decodeValue(value) });
        this.#bytes += key.length + value.length + ENTRY_BYTES;
      }
      if (this.#bytes > this.budget) this.onFull();
    }
  }

  drain(into: PairBuffer): [number, number] {
    const counts: [number, number] = [this.#entries.size, this.#merges];
    for (const { key, value } of this.#entries.values()) into.addEncoded(key, encoded(writeValue, value));
    this.#entries.clear();
    this.#bytes = this.#merges = 0;
    return counts;
  }
}
