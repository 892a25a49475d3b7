/** The exports of `wit/job.wit`. */

import { encoded } from "./bytes.ts";
import type { Column, Context, Groups, Host, Problem } from "./host.ts";
import { MapTask } from "./mapping.ts";
import { type Definition, describeJob, type Params, type Stage } from "./model.ts";
import { Outbox } from "./outbox.ts";
import { combineGroups, ReduceTask } from "./reducing.ts";
import { type Attempt, current } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

export class Guest {
  #stage: Stage = {};

  /** @param locate Turns the engine's stack into one with the author's files and lines. */
  constructor(
    private readonly definition: Definition,
    private readonly host: Host,
    private readonly locate: (stack: string) => string = String,
  ) {
    if (typeof definition !== "function")
      throw new TypeError("a job's default export must be job({ stages })");
  }

  describe(params: Uint8Array): Uint8Array {
    return this.#reported(() =>
      encoded(writeValue, describeJob(this.definition(decodeValue(params) as Params))),
    );
  }

  map(context: Uint8Array): void {
    this.#runTask(context, true, (attempt) => {
      new MapTask(this.#stage, attempt, (error) => this.host.skip(this.#problem(error))).run();
    });
  }

  combine(groups: Groups): Column {
    return this.#reported(() => {
      if (!this.#stage.combine) throw new TypeError("the stage has no combiner");
      return combineGroups(this.#stage.combine, groups);
    });
  }

  reduce(context: Uint8Array): void {
    this.#runTask(context, false, (attempt) => new ReduceTask(this.#stage, attempt).run());
  }

  #runTask(encodedContext: Uint8Array, mapping: boolean, run: (attempt: Attempt) => void): void {
    this.#reported(() => {
      const context = decodeValue(encodedContext) as Context;
      this.#stage = this.definition(context.params).stages[context.stage];
      const outbox = new Outbox(this.host, mapping ? this.#stage : {}, context.reducers);
      run((current.attempt = { host: this.host, context, outbox }));
      outbox.flush();
    });
  }

  /** Fails the task with whatever `work` throws. */
  #reported<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      this.host.fail(this.#problem(error));
      throw error;
    }
  }

  #problem(error: unknown): Problem {
    const message = String(error).toWellFormed();
    const frames = error instanceof Error ? this.locate(error.stack ?? "") : "";
    return { item: current.attempt?.item, message, stack: `${message}\n${frames}` };
  }
}
