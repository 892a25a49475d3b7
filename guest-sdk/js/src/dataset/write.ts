/** The end of a dataset: an output. */

import type { Output } from "../model.ts";
import type { Key, Value } from "../scalars.ts";
import { showFrames } from "../stack.ts";
import { running, task } from "../task.ts";
import { type Chain, emitting } from "./flow.ts";
import type { Node } from "./plan.ts";
import type { Of, Step } from "./step.ts";

/** A dataset, and where it is written. `job` takes one, or an array of several that are committed together. */
export class Write {
  /** @param to The output's name, which is empty for the main one. */
  constructor(
    readonly node: Node,
    readonly step: Step,
    readonly to: string,
    readonly output: Output,
    private readonly toPair: Of<unknown[]>,
    private readonly folders: [name: string, valueOf: Of][] = [],
  ) {}

  /** Makes the last step of a task's chain, which emits each record to the output. */
  start(): Chain {
    // It is shown if the host finds that a record does not fit the output.
    running().host.setStack(showFrames([{ name: this.step.method, place: this.step.place }]));
    if (!this.folders.length) return emitting(this.toPair);
    return {
      push: (record) => {
        const [key, value] = this.toPair(record) as [Key, Value];
        const folders = this.folders.map(([name, valueOf]) => [name, valueOf(record)]);
        task.emitTo(this.to, key, value, Object.fromEntries(folders));
      },
    };
  }
}
