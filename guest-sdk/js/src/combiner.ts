/** Applies a stage's combiner in a bounded table, before pairs leave the guest. */

import { codec } from "./codec.ts";
import type { Pairs } from "./step.ts";
import type { Table } from "./table.ts";
import type { Attempt } from "./task.ts";

/**
 * If the table fills with fewer keys than this, something else took the memory. Such a flush is not used to judge
 * whether combining is worthwhile.
 */
const FEWEST_KEYS_TO_JUDGE = 256;

/** Merges the values of equal keys on their way to an `OutputBuffer`. It is bypassed if keys do not repeat. */
export class Combiner {
  readonly #table: Table;
  #isWorthwhile = true;

  constructor(
    combine: (a: unknown, b: unknown) => unknown,
    private readonly attempt: Attempt,
  ) {
    this.#table = codec.newTable(combine, attempt.context.memory / 8, () => this.flush());
  }

  add(pairs: Pairs): void {
    if (this.#isWorthwhile) this.#table.add(pairs);
    else this.attempt.output.add(pairs);
  }

  flush(): void {
    const { host, output, item } = this.attempt;
    // The table's keys are from many records, so a failure here is not the fault of the current one.
    this.attempt.item = undefined;
    const [pairs, merges] = this.#table.drain(output.main);
    output.flush();
    host.combined(BigInt(pairs + merges), BigInt(pairs));
    if (pairs >= FEWEST_KEYS_TO_JUDGE) this.#isWorthwhile = 4 * merges > pairs;
    this.attempt.item = item;
  }
}
