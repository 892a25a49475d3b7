/** Runs a job natively, for unit tests. Keys and values go through their real encodings. */

import { encoded } from "./bytes.ts";
import type { Content, Emitted, Finished } from "./fake-host.ts";
import { batchOf, combineByKey, FakeHost, groupsOf } from "./fake-host.ts";
import { Guest } from "./guest.ts";
import type { Context, Records } from "./host.ts";
import { CONTRACT_VERSION, type Definition, type Params, PREVIOUS } from "./model.ts";
import { current } from "./task.ts";
import { decodeValue, writeValue } from "./values.ts";

export type { Content, Finished };

/** One file, or several by their paths. */
export type Files = Content | Readonly<Record<string, Content>>;

/** What a test run is given besides its main input. */
export interface Options {
  inputs?: Readonly<Record<string, Files>>;
  params?: Params;
  sideFiles?: Readonly<Record<string, Content>>;
  /** All keys go to the first reducer, unless the stage has its own partitioner. */
  reducers?: number;
  skipBadRecords?: boolean;
  /** In bytes. It sizes the combiner's table, and a small value makes joins shuffle. */
  memory?: number;
}

/** The part of a stage's description that a test run needs. */
interface StageDescription {
  name: string | null;
  inputs: string[] | null;
  reduce: boolean;
  combine: boolean;
  reducers: number | null;
  id?: number;
  reads?: number[];
  broadcasts?: Record<string, number>;
  output?: string | null;
}

/** The part of a job's description that a test run needs. */
interface Description {
  stages: StageDescription[];
  provisional: number;
  inputs: Partial<Record<string, { format: string | null }>>;
}

/** Runs a job in memory, and throws whatever the job throws. */
export function run(job: Definition, input: Files = [], options: Options = {}): Finished {
  const { params = {}, reducers = 1, skipBadRecords: skipping = false, memory = 256 << 20 } = options;
  const named: Record<string, Files> = { main: input, ...options.inputs };
  const inputs = Object.fromEntries(Object.entries(named).map(([name, files]) => [name, sizeOf(files)]));
  const host = new FakeHost(options.sideFiles ?? {}, { memory, inputs, stages: [] });
  const guest = new Guest(job, host);
  const written: Records[] = [];
  try {
    // As in the engine, the job is described again while some of its stages are provisional.
    for (let isSettled = false; !isSettled;) {
      const description = decodeValue(guest.describe(encoded(writeValue, params))) as Description;
      const { stages, provisional } = description;
      for (let index = written.length; index < stages.length - provisional; index++) {
        const stage = stages[index];
        handOver(host, description, index, named, written);
        const count = stage.reduce ? (stage.reducers ?? reducers) : 0;
        const context = { version: CONTRACT_VERSION, params, stage: index, seed: index, skipping, memory };
        const pairs = runStage(
          guest,
          host,
          { ...context, combine_only: false, reducers: count },
          stage.combine,
        );
        const { output = index === stages.length - 1 ? "" : null } = stage;
        host.finishStage(stage.name, stage.id ?? 0, output, pairs);
        written.push(batchOf(PREVIOUS, "", "pairs", pairs, index));
      }
      isSettled = !provisional;
    }
  } finally {
    current.attempt = undefined;
  }
  return host.result;
}

/** Gives the host all that a stage reads. */
function handOver(
  host: FakeHost,
  job: Description,
  index: number,
  named: Record<string, Files>,
  written: Records[],
) {
  const { inputs, reads = index ? [index - 1] : [], broadcasts = {} } = job.stages[index];
  const claimed = job.stages.flatMap((stage) => stage.inputs ?? []);
  host.broadcasts = new Map(Object.entries(broadcasts).map(([name, stage]) => [name, written[stage]]));
  host.batches = reads.map((stage) => written[stage]);
  for (const name of inputs ?? Object.keys(named).filter((name) => !index && !claimed.includes(name))) {
    for (const [path, content] of byPath(named[name] ?? [])) {
      host.batches.push(host.read(name, path, content, job.inputs[name]?.format));
    }
  }
}

/** About the bytes that these files would have. */
function sizeOf(files: Files): number {
  const text = (content: Content) =>
    JSON.stringify(content, (_, it) => (typeof it === "bigint" ? Number(it) : it));
  return byPath(files).reduce(
    (sum, [, content]) => sum + (Array.isArray(content) ? text(content) : content).length,
    0,
  );
}

function byPath(files: Files): [string, Content][] {
  const single = typeof files === "string" || files instanceof Uint8Array || Array.isArray(files);
  return single ? [["input", files]] : Object.entries(files as Record<string, Content>);
}

/** The part of a task's context that running a stage depends on. */
type StageContext = Pick<Context, "reducers" | "combine_only">;

function runStage(guest: Guest, host: FakeHost, context: StageContext, combines: boolean): Emitted[] {
  host.task = 0;
  guest.map(encoded(writeValue, context));
  const mapped = host.emitted.splice(0);
  if (!context.reducers) return mapped;
  for (let task = 0; task < context.reducers; task++) {
    host.task = task;
    const pairs = mapped.filter(({ partition }) => partition === task);
    if (combines) guest.map(encoded(writeValue, { ...context, combine_only: true }));
    host.groups = groupsOf(combines ? combineByKey(pairs, (groups) => guest.combine(groups)) : pairs);
    guest.reduce(encoded(writeValue, context));
  }
  return host.emitted.splice(0);
}
