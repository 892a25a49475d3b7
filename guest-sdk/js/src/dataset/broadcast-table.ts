/** The small side of a join, in the memory of a mapper of the other side. */

import { codec } from "../codec.ts";
import type { Column, Size } from "../host.ts";
import type { Draft } from "./planner.ts";
import { unwrapKey, wrapKey } from "./step.ts";

/** The memory overhead of each record in the table. */
const ENTRY_BYTES = 200;

/** The memory that the table of a stage's output takes. */
export function tableBytes({ bytes, records }: Size): number {
  return bytes + ENTRY_BYTES * records;
}

/** Records by key. They stay encoded in the host's batches, and each match is decoded anew. */
export class BroadcastTable {
  readonly #batches: Column[] = [];
  /** For each key, the batch and the index of each of its records, one after the other. */
  readonly #places = new Map<unknown, number[]>();

  constructor(stage: Draft) {
    for (const { keys, values } of stage.broadcastBatches()) {
      const batch = this.#batches.push(values) - 1;
      for (let index = 0; index < keys.ends.length; index++) {
        const id = idOf(unwrapKey(codec.keyAt(keys, index)));
        const places = this.#places.get(id);
        if (places) places.push(batch, index);
        else this.#places.set(id, [batch, index]);
      }
    }
  }

  has(key: unknown): boolean {
    return this.#places.has(idOf(key));
  }

  /** Visits the records that have the key, and says whether there were any. */
  forEach(key: unknown, visit: (record: unknown) => void): boolean {
    const places = this.#places.get(idOf(key));
    if (!places) return false;
    for (let at = 0; at < places.length; at += 2)
      visit(codec.valueAt(this.#batches[places[at]], places[at + 1]));
    return true;
  }
}

/** A key for a `Map`, which is equal to another only if the shuffle would find them equal. */
function idOf(key: unknown): unknown {
  return typeof key === "number" ? key : codec.keyId(wrapKey(key));
}
