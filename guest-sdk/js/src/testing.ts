/** Runs a job natively, for unit tests. Keys and values go through their real encodings. */

import { encoded } from "./bytes.ts";
import type { Content, Emitted, Finished } from "./fake-host.ts";
import { batchOf, combineByKey, FakeHost, groupsOf } from "./fake-host.ts";
import { Guest } from "./guest.ts";
import type { Context } from "./host.ts";
import { decodeKey } from "./keys.ts";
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
  /** Only a job's own partitioner spreads keys over them. */
  reducers?: number;
  skipBadRecords?: boolean;
  /** In bytes. The table of a combiner takes a part of it. */
  memory?: number;
}

/** The part of a job's description that a test run needs. */
interface Description {
  stages: { inputs: string[] | null; reduce: boolean; combine: boolean; reducers: number | null }[];
  inputs: Partial<Record<string, { format: string | null }>>;
}

/** Runs a job in memory, and throws whatever the job throws. */
export function run(job: Definition, input: Files = [], options: Options = {}): Finished {
  const { params = {}, reducers = 1, skipBadRecords: skipping = false, memory = 256 << 20 } = options;
  const host = new FakeHost(options.sideFiles ?? {});
  const guest = new Guest(job, host);
  const description = decodeValue(guest.describe(encoded(writeValue, params))) as Description;
  const named: Record<string, Files> = { main: input, ...options.inputs };
  const claimed = description.stages.flatMap((stage) => stage.inputs ?? []);
  let pairs: Emitted[] = [];
  try {
    for (const [index, stage] of description.stages.entries()) {
      host.batches = [batchOf(PREVIOUS, "", "pairs", pairs)];
      for (const name of stage.inputs ??
        Object.keys(named).filter((name) => !index && !claimed.includes(name))) {
        for (const [path, content] of byPath(named[name] ?? [])) {
          host.batches.push(host.read(name, path, content, description.inputs[name]?.format));
        }
      }
      const count = stage.reduce ? (stage.reducers ?? reducers) : 0;
      const context = { version: CONTRACT_VERSION, params, stage: index, skipping, memory };
      pairs = runStage(guest, host, { ...context, combine_only: false, reducers: count }, stage.combine);
    }
  } finally {
    current.attempt = undefined;
  }
  return { ...host.result, pairs: pairs.map(({ key, value }) => [decodeKey(key), decodeValue(value)]) };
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
