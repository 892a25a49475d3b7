/**
 * Turns flows into stages, and the stages into a job.
 *
 * A join chooses its strategy by the sizes of stages that may not have run yet. It assumes that those are empty, and
 * the stages that follow from that guess are provisional. The host runs the others, and describes the job again with
 * their sizes. So a stage has an id, which stays the same in every round, and gets its index only at the end:
 *
 *     | complete, in the host's order | settled in this round | provisional |
 */

import type { Records, Size, Sizes } from "../host.ts";
import { type AnyStep, type Job, type Output, type Stage, WIRING } from "../model.ts";
import { running, sideBatches } from "../task.ts";
import {
  build,
  type Chain,
  type Channel,
  emitting,
  type Ending,
  type Flow,
  type Link,
  recordsOf,
} from "./flow.ts";
import { Step } from "./step.ts";

const STAGES_PER_STEP = 16;

/** How a dataset reads an input. A table has `columns`, even if they are empty. */
export interface Declaration {
  format?: string;
  columns?: [name: string, type: string][];
}

/** A channel, and how its records become pairs. */
export type Mapper = readonly [Channel, Ending];

/** A stage that has no index yet. */
export class Draft {
  /** The output that it writes, with an empty name for the main one. */
  output: string | null = null;

  constructor(
    readonly id: number,
    readonly mappers: readonly Mapper[],
    readonly isProvisional: boolean,
    readonly settings: Stage,
  ) {}

  /** The name of the side file that it is broadcast as. */
  get sideFile(): string {
    return `broadcast-${this.id}`;
  }

  /** Reads this stage's output, from a task that gets it as a broadcast. */
  broadcastBatches(): Iterable<Records> {
    return sideBatches(running().host, this.sideFile, { format: "pairs" });
  }
}

/** Collects the drafted stages, and the known sizes that joins choose their strategies by. */
export class Planner {
  readonly outputs = new Map<string, Output>();
  /** The step that is being lowered. */
  step = new Step("job");
  stepNumber = 0;
  /** Whether the current step has asked for a size that is not known yet. */
  isGuessing = false;
  readonly #inputs = new Map<string, Declaration>();
  readonly #drafts: Draft[] = [];
  #stagesOfStep = 0;
  #knownSizes: Sizes | undefined;

  /**
   * `askSizes` is called lazily, and only for joins. An incremental run cannot reuse a task that called it once the
   * sizes have changed.
   */
  constructor(private readonly askSizes: () => Sizes) {}

  get #sizes(): Sizes {
    return (this.#knownSizes ??= this.askSizes());
  }

  /** The bytes of memory that a task's code may use. */
  get memory(): number {
    return this.#sizes.memory;
  }

  /**
   * Begins lowering a step. Its parents must be lowered already. The order of these calls does not depend on any size,
   * which keeps stage ids the same in every round.
   */
  enter(step: Step): void {
    [this.step, this.#stagesOfStep, this.isGuessing] = [step, 0, false];
    this.stepNumber++;
  }

  declareInput(name: string, input: Declaration): void {
    const known = this.#inputs.get(name) ?? input;
    const kindOf = ({ format, columns }: Declaration) => `${format} ${columns && columns.length > 0}`;
    if (kindOf(known) !== kindOf(input)) {
      throw new TypeError(`${this.step}: the input "${name}" is also read as another kind of record`);
    }
    const types = new Map(known.columns);
    for (const [column, type] of input.columns ?? []) {
      if ((types.get(column) ?? type) !== type) {
        throw new TypeError(
          `${this.step}: the column "${column}" of the input "${name}" is also read as another type`,
        );
      }
      types.set(column, type);
    }
    this.#inputs.set(name, { format: input.format, columns: input.columns && [...types] });
  }

  /** The size of a stage's output. If it has not run, returns zero and marks the step as guessing. */
  sizeOf(stage: Draft): Size {
    const size = this.#sizes.stages.find(({ id }) => id === stage.id);
    this.isGuessing ||= !size;
    return size ?? { bytes: 0, records: 0 };
  }

  bytesReadBy({ origin, isGuess }: Channel): number {
    this.isGuessing ||= isGuess;
    if (origin instanceof Draft) return this.sizeOf(origin).bytes;
    return Object.hasOwn(this.#sizes.inputs, origin) ? Number(this.#sizes.inputs[origin]) : 0;
  }

  /** Adds a stage with these mappers. The stage's name is the current step followed by `role`. */
  draft(role: string, mappers: readonly Mapper[], settings: Stage = {}): Draft {
    const isGuess = this.isGuessing || mappers.some(([channel]) => isProvisional(channel));
    const id = this.stepNumber * STAGES_PER_STEP + this.#stagesOfStep++;
    const guarded = mappers.map(([channel, ending]) => [channel, this.#guard(ending)] as const);
    const draft = new Draft(id, guarded, isGuess, { name: `${this.step}${role}`, ...settings });
    this.#drafts.push(draft);
    return draft;
  }

  /** Wraps an ending, so that an error in encoding a record names the step that made the stage write it. */
  #guard(ending: Ending): Ending {
    const { step } = this;
    return () => {
      const { push, finish } = ending();
      return { push: step.guard(push), finish };
    };
  }

  /** Attaches `ending` to a flow: in its reducers if it has any, or else in a new map-only stage. */
  end(flow: Flow, ending: Ending): Draft {
    if (Array.isArray(flow)) {
      const mappers = flow.map((channel) => [channel, ending] as const);
      return this.draft("", mappers);
    }
    flow.draft.settings.reduce = reducerOf(flow.links, this.#guard(ending));
    return flow.draft;
  }

  /** Ends a flow with a stage that writes its records, and gives the flow that reads them back. */
  materialize(flow: Flow): Channel[] {
    return [recordsOf(this.end(flow, () => emitting((record) => [[], record])))];
  }

  /** Returns the flow as mapper channels. A flow that runs in reducers is materialized first. */
  channels(flow: Flow): Channel[] {
    return Array.isArray(flow) ? flow : this.materialize(flow);
  }

  /**
   * The union of two lists of channels. A stage reads each origin only once, so if the lists share an origin, the
   * second is materialized first.
   */
  sideBySide(first: Channel[], second: Channel[]): Channel[] {
    this.isGuessing ||= first.some(isProvisional);
    const isShared = first.some((one) => second.some((other) => one.origin === other.origin));
    return [...first, ...(isShared ? this.materialize(second) : second)];
  }

  /** Gives each stage its index, and makes the job. */
  finish(): Job {
    const complete = this.#knownSizes?.stages.map(({ id }) => id) ?? [];
    const rank = ({ id, isProvisional }: Draft) =>
      complete.includes(id) ? complete.indexOf(id) : complete.length + Number(isProvisional);
    // The sort is stable, and a stage is made after all that it reads.
    const drafts = this.#drafts.toSorted((a, b) => rank(a) - rank(b));
    const main = this.outputs.get("");
    return {
      stages: drafts.map((draft) => ({
        ...stageOf(draft, (earlier) => drafts.indexOf(earlier)),
        columns: draft.output === "" ? main?.columns : undefined,
      })),
      inputs: Object.fromEntries(this.#inputs),
      outputFormat: main?.format,
      outputs: Object.fromEntries([...this.outputs].filter(([name]) => name)),
    };
  }
}

function isProvisional({ origin, broadcasts, isGuess }: Channel): boolean {
  return isGuess || [origin, ...broadcasts].some((stage) => stage instanceof Draft && stage.isProvisional);
}

function stageOf(
  { id, mappers, output, isProvisional, settings }: Draft,
  indexOf: (draft: Draft) => number,
): Stage {
  const channels = mappers.map(([channel]) => channel);
  const origins = channels.map(({ origin }) => (origin instanceof Draft ? indexOf(origin) : origin));
  const broadcasts = channels.flatMap((channel) => channel.broadcasts);
  return {
    ...settings,
    map: mapperOf(new Map(origins.map((origin, index) => [origin, mappers[index]]))),
    where: Object.fromEntries(
      channels.flatMap(({ origin, where }) => (where.length ? [[origin, where]] : [])),
    ),
    [WIRING]: {
      id,
      inputs: origins.filter((origin) => typeof origin === "string"),
      reads: origins.filter((origin) => typeof origin === "number"),
      broadcasts: Object.fromEntries(broadcasts.map((stage) => [stage.sideFile, indexOf(stage)])),
      output,
      isProvisional,
    },
  };
}

const NO_STEPS: Chain = { push: () => undefined };

/**
 * Sends each record through its origin's chain. A split keeps each origin's records together, so only one chain and its
 * join tables are in memory at a time.
 */
function mapperOf(byOrigin: ReadonlyMap<unknown, Mapper>): AnyStep {
  return class {
    readonly #attempt = running();
    #source: unknown;
    #mapper: Mapper | undefined;
    #chain = NO_STEPS;

    map(record: unknown, value?: unknown): void {
      if (this.#source !== this.#attempt.source) this.#enterFile();
      this.#chain.push(value === undefined ? record : [record, value]);
    }

    #enterFile(): void {
      const { source } = this.#attempt;
      const mapper = byOrigin.get(source?.stage ?? source?.input);
      if (!mapper) throw new Error("the host sent records that the stage does not read");
      if (mapper !== this.#mapper) {
        this.finish();
        this.#chain = build(mapper[0].links, mapper[1]());
      }
      [this.#source, this.#mapper] = [source, mapper];
    }

    finish(): void {
      const { finish } = this.#chain;
      this.#chain = NO_STEPS;
      finish?.();
    }
  } as unknown as AnyStep;
}

function reducerOf(links: readonly Link[], ending: Ending): AnyStep {
  return class {
    readonly #chain = build(links, ending());

    reduce(key: unknown, values: unknown): void {
      this.#chain.push([key, values]);
    }

    finish(): void {
      this.#chain.finish?.();
    }
  } as unknown as AnyStep;
}
