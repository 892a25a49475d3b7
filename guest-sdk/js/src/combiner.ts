/** Applies a stage's combiner in a bounded table, before pairs leave the guest. */

import { encoded, fromUtf8, toUtf8 } from "./bytes.ts";
import { writeKey } from "./keys.ts";
import { checkShape } from "./outbox.ts";
import type { Pairs } from "./step.ts";
import type { Attempt } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

const ENTRY_BYTES = 128;

/** Stands in front of an `Outbox`, and stands aside once keys turn out not to repeat. */
export class Combiner {
  readonly #byText = new Map<string, unknown>();
  readonly #byEncoding = new Map<string, { key: Uint8Array; value: unknown }>();
  #used = 0;
  #merged = 0;
  #pays = true;

  constructor(
    private readonly combine: (a: unknown, b: unknown) => unknown,
    private readonly attempt: Attempt,
    private readonly budget: number,
  ) {}

  /** The hottest loop of most jobs, so a number under a word takes no call but the combiner's. */
  add(pairs: Pairs): void {
    if (!this.#pays) return this.attempt.outbox.add(pairs);
    const table = this.#byText;
    for (const pair of (pairs ?? []) as Iterable<[string, unknown] | undefined>) {
      const old = pair?.length === 2 && typeof pair[1] === "number" ? table.get(pair[0]) : undefined;
      if (pair && old !== undefined) {
        table.set(pair[0], this.combine(old, pair[1]));
        this.#merged++;
      } else {
        this.#addAny(pair);
      }
    }
  }

  #addAny(pair: unknown): void {
    checkShape(pair, 2);
    if (this.#used > this.budget) {
      this.#pays = 4 * this.#merged > this.#byText.size + this.#byEncoding.size;
      this.flush();
    }
    const [key, value] = [pair[0], this.#own(pair[1])];
    if (typeof key !== "string") return this.#addEncoded(encoded(writeKey, key), value);
    if (this.#byText.has(key)) {
      this.#byText.set(key, this.combine(this.#byText.get(key), value));
      this.#merged++;
    } else {
      // A part of a string keeps the whole alive, and a copy does not.
      this.#byText.set(fromUtf8(toUtf8(key)), value);
      this.#used += 2 * key.length + ENTRY_BYTES;
    }
  }

  #addEncoded(key: Uint8Array, value: unknown): void {
    const id = key.join();
    const entry = this.#byEncoding.get(id);
    if (entry) {
      entry.value = this.combine(entry.value, value);
      this.#merged++;
    } else {
      this.#byEncoding.set(id, { key, value });
      this.#used += 5 * key.length + 3 * ENTRY_BYTES;
    }
  }

  /** The combiner sees the same types here as after a spill, and may change what it is given. */
  #own(value: unknown): unknown {
    if (typeof value === "number") return value;
    if (Array.isArray(value) && value.every((item) => typeof item === "number")) {
      this.#used += 16 * value.length + 64;
      return value.slice();
    }
    const bytes = encoded(writeValue, value);
    this.#used += 16 * bytes.length;
    return decodeValue(bytes);
  }

  flush(): void {
    const { host, outbox, item } = this.attempt;
    // The table's keys are from many records, so a failure here is not the fault of the one in hand.
    this.attempt.item = undefined;
    const outputs = this.#byText.size + this.#byEncoding.size;
    outbox.add(this.#byText);
    for (const { key, value } of this.#byEncoding.values()) {
      outbox.addEncoded(key, encoded(writeValue, value));
    }
    outbox.flush();
    host.combined(BigInt(outputs + this.#merged), BigInt(outputs));
    this.#byText.clear();
    this.#byEncoding.clear();
    this.#used = this.#merged = 0;
    this.attempt.item = item;
  }
}
