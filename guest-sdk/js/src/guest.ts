/** The exports of `wit/job.wit`. */

import { codec } from "./codec.ts";
import { plan } from "./dataset/plan.ts";
import { Write } from "./dataset/write.ts";
import type { Column, Context, Groups, Host, Problem, Sizes } from "./host.ts";
import { MapTask } from "./mapping.ts";
import { type Definition, describeJob, type Job, type Params, type Stage } from "./model.ts";
import { OutputBuffer } from "./output-buffer.ts";
import { combineGroups, identityReduce, ReduceTask } from "./reducing.ts";
import { explain } from "./stack.ts";
import { type Attempt, current } from "./task.ts";

/** One instance of a job, with a method for each export. */
export class Guest {
  #stage: Stage = {};

  constructor(
    private readonly definition: Definition,
    private readonly host: Host,
  ) {
    if (typeof definition !== "function") {
      throw new TypeError("a job's default export must be job({ stages }) or job(dataset.write())");
    }
  }

  describe(params: Uint8Array): Uint8Array {
    return this.#reportingFailures(() =>
      codec.encodeValue(describeJob(this.#job(codec.decodeValue(params) as Params))),
    );
  }

  map(context: Uint8Array): void {
    this.#runTask(context, true, (attempt) => {
      if (attempt.context.combine_only) return;
      new MapTask(this.#stage, attempt, (error) => this.host.skip(problem(error))).run();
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

  #job(params: Params): Job {
    // WebAssembly's own stack would show only the interpreter.
    this.host.setStack("");
    const work = this.definition(params);
    if (Array.isArray((work as Partial<Job> | undefined)?.stages)) return work as Job;
    const writes: unknown[] = [work].flat();
    if (!writes.length || !writes.every((write) => write instanceof Write)) {
      throw new TypeError("a job is { stages: [...] }, what a dataset's write() gives, or an array of those");
    }
    return plan(writes, () => codec.decodeValue(this.host.sizes()) as Sizes);
  }

  #runTask(encodedContext: Uint8Array, mapping: boolean, run: (attempt: Attempt) => void): void {
    this.#reportingFailures(() => {
      const context = codec.decodeValue(encodedContext) as Context;
      const { reducers } = context;
      this.#stage = this.#job(context.params).stages[context.stage];
      const output = new OutputBuffer(
        this.host,
        mapping && reducers ? { ...this.#stage, reducers } : undefined,
      );
      run((current.attempt = { host: this.host, context, output, sink: output }));
      output.flush();
    });
  }

  /** Fails the task with whatever `work` throws. */
  #reportingFailures<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      this.host.fail(problem(error));
      throw error;
    }
  }
}

function problem(error: unknown): Problem {
  return { item: current.attempt?.item, ...explain(error) };
}
