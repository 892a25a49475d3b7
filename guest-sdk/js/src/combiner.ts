/** Applies a stage's combiner in a bounded table, before pairs leave the guest. */

import { encoded, fromUtf8, toUtf8 } from "./bytes.ts";
import { writeKey } from "./keys.ts";
import { checkShape } from "./output-buffer.ts";
import type { Pairs } from "./step.ts";
import type { Attempt } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

const ENTRY_BYTES = 128;

/** Merges the values of equal keys on their way to an `OutputBuffer`. It is bypassed if keys do not repeat. */
export class CombiningTable {
  readonly #byText = new Map<string, unknown>();
  readonly #byEncoding = new Map<string, { key: Uint8Array; value: unknown }>();
  #used = 0;
  #merged = 0;
  #isWorthwhile = true;

  constructor(
    private readonly combine: (a: unknown, b: unknown) => unknown,
    private readonly attempt: Attempt,
    private readonly budget: number,
  ) {}

  /**
   * Takes a mapper's pairs. This is the hottest loop of most jobs, so a known text key with a number is handled in
   * line.
   */
  add(pairs: Pairs): void {
    if (!this.#isWorthwhile) return this.attempt.output.add(pairs);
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
      this.#isWorthwhile = 4 * this.#merged > this.#byText.size + this.#byEncoding.size;
      this.flush();
    }
    const [key, value] = [pair[0], this.#copy(pair[1])];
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

  /** Copies a value, so that the combiner may change it, and sees the same types as it does after the shuffle. */
  #copy(value: unknown): unknown {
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
    const { host, output, item } = this.attempt;
    // The table's keys are from many records, so a failure here is not the fault of the current one.
    this.attempt.item = undefined;
    const outputs = this.#byText.size + this.#byEncoding.size;
    output.add(this.#byText);
    for (const { key, value } of this.#byEncoding.values()) {
      output.addEncoded(key, encoded(writeValue, value));
    }
    output.flush();
    host.combined(BigInt(outputs + this.#merged), BigInt(outputs));
    this.#byText.clear();
    this.#byEncoding.clear();
    this.#used = this.#merged = 0;
    this.attempt.item = item;
  }
}
