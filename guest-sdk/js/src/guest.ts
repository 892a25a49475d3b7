/** The exports of `wit/job.wit`. */

import { encoded } from "./bytes.ts";
import type { Column, Context, Groups, Host, Problem } from "./host.ts";
import { MapTask } from "./mapping.ts";
import { type Definition, describeJob, type Params, type Stage } from "./model.ts";
import { OutputBuffer } from "./output-buffer.ts";
import { combineGroups, identityReduce, ReduceTask } from "./reducing.ts";
import { type Attempt, current } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

/** One instance of a job, with a method for each export. */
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
    return this.#reportingFailures(() =>
      encoded(writeValue, describeJob(this.definition(decodeValue(params) as Params))),
    );
  }

  map(context: Uint8Array): void {
    this.#runTask(context, true, (attempt) => {
      if (attempt.context.combine_only) return;
      new MapTask(this.#stage, attempt, (error) => this.host.skip(this.#problem(error))).run();
    });
  }

  combine(groups: Groups): Column {
    return this.#reportingFailures(() => {
      if (!this.#stage.combine || !current.attempt) throw new TypeError("the stage has no combiner");
      return combineGroups(this.#stage.combine, groups, current.attempt);
    });
  }

  reduce(context: Uint8Array): void {
    this.#runTask(context, false, (attempt) => {
      const { reduce } = this.#stage;
      if (reduce) new ReduceTask(this.#stage, attempt).run(reduce);
      else identityReduce(attempt);
    });
  }

  #runTask(encodedContext: Uint8Array, mapping: boolean, run: (attempt: Attempt) => void): void {
    this.#reportingFailures(() => {
      const context = decodeValue(encodedContext) as Context;
      this.#stage = this.definition(context.params).stages[context.stage];
      const output = new OutputBuffer(this.host, mapping ? this.#stage : {}, context.reducers);
      run((current.attempt = { host: this.host, context, output }));
      output.flush();
    });
  }

  /** Fails the task with whatever `work` throws. */
  #reportingFailures<T>(work: () => T): T {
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
