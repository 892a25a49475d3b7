/** What a job is made of, and how it describes itself to the host. */

import type { Write } from "./dataset/write.ts";
import { CalendarDate, Decimal, type Key, type Value } from "./scalars.ts";

export const CONTRACT_VERSION = 1;
/** The version of a description that has filters or a graph. An older host rejects it rather than ignore them. */
const VERSION_WITH_GRAPHS = 2;

/** The input name that stands for the previous stage's output. */
export const PREVIOUS = "";

/** What `--param` gave. */
export type Params = Readonly<Record<string, string | undefined>>;

/** From a column's name to its type, such as `text`, `int` or `decimal(9,2)`. */
export type Columns = Readonly<Record<string, string>> | [name: string, type: string][];

/** A column, an operator and a constant. */
export type Comparison = readonly [
  column: string,
  operator: "=" | "!=" | "<" | "<=" | ">" | ">=",
  value: string | number | bigint | boolean | Date | CalendarDate | Decimal,
];

/** How to read an input. */
export interface Input {
  format?: string;
  /**
   * Picks the columns of a table. If it is given, even empty, and `format` is not, the host detects the table's format.
   */
  columns?: Columns;
}

/** How to write a named output. */
export interface Output {
  format?: string;
  /** The key's fields, then the value's. */
  columns?: Columns;
}

/** A generator, or a function that returns what one would yield, or nothing. */
type Yielding<Arguments extends unknown[], Item> = (...items: Arguments) => Iterable<Item> | void;

/**
 * A function or a class. A class is constructed once for each task, and its `finish` is called after the last record or
 * key.
 */
type Step<Method extends string, Arguments extends unknown[], Item> =
  | Yielding<Arguments, Item>
  | (new () => Record<Method, Yielding<Arguments, Item>> & { finish?: Yielding<[], Item> });

/** The author annotates the record's type, since it depends on the input's format. */
type Mapper<Item> = Step<"map", never[], Item>;

/** The settings of a stage that do not depend on its values. */
interface Common<K> {
  name?: string;
  /** What a row of the input `main`, or of each named input, must pass to reach the mapper. See `--where`. */
  where?: readonly Comparison[] | Readonly<Record<string, readonly Comparison[]>>;
  /** Given a key and the number of reducers, returns the index of the key's reducer. */
  partition?: (key: K, reducers: number) => number;
  /** Sorts keys across all the reducers, not only within each. */
  totalOrder?: boolean;
  reducers?: number;
  /** Hands lines and other plain records to the mapper as bytes, not as strings. */
  binary?: boolean;
  /** The output's columns: the key's fields, then the value's. */
  columns?: Columns;
}

/** A stage's mapper and reducer, typed by what the mapper yields and the reducer gets. */
interface Steps<Emitted, K, Grouped> extends Common<K> {
  /** Yields pairs for a record. With a mapper for each input's name, the stage reads those inputs. */
  map?: Mapper<Emitted> | Readonly<Record<string, Mapper<Emitted>>>;
  /** Yields pairs for a key and its values, which can be read once. */
  reduce?: Step<"reduce", [key: K, values: IterableIterator<Grouped>], readonly [Key, Value]>;
}

/** A stage with no secondary sort. */
interface PlainStage<K, V> extends Steps<readonly [K, V], K, V> {
  /** Merges two values of one key, until each key has exactly one. It must be associative and commutative. */
  combine?: (a: V, b: V) => V;
  secondarySort?: false;
}

/** A stage with a secondary sort. */
interface SortedStage<K, Order, V> extends Steps<readonly [K, Order, V], K, [Order, V]> {
  /** The mapper yields `[key, order, value]`, and the reducer gets `[order, value]` pairs, sorted. */
  secondarySort: true;
}

/** A mapper or a reducer, with its types erased. */
export type AnyStep = Step<"map" | "reduce", unknown[], unknown>;

/** The key of a stage's `Wiring`, which only datasets give. Without it, stages form a chain. */
export const WIRING = Symbol("wiring");

/** A stage's place in a graph of stages. `docs/contract.md` has the keys. */
export interface Wiring {
  id: number;
  inputs: string[];
  reads: number[];
  broadcasts: Record<string, number>;
  output: string | null;
  isProvisional: boolean;
}

/** A stage whose types have been checked by `stage`. */
export interface Stage extends Common<unknown> {
  map?: AnyStep | Readonly<Record<string, AnyStep>>;
  combine?: (a: unknown, b: unknown) => unknown;
  reduce?: AnyStep;
  secondarySort?: boolean;
  [WIRING]?: Wiring;
}

/** A pipeline of stages, with its inputs and outputs. */
export interface Job {
  name?: string;
  stages: readonly Stage[];
  inputs?: Readonly<Record<string, Input>>;
  outputFormat?: string;
  outputs?: Readonly<Record<string, Output>>;
  /** The side files that the job cannot run without. */
  sideFiles?: readonly string[];
}

/** A pipeline, what a dataset's `write` gives, or several of those to commit together. */
export type Work = Job | Write | readonly Write[];

/** A function from a job's parameters to the job. */
export type Definition = (params: Params) => Work;

/** One round of map, shuffle and reduce. With nothing but a mapper, it does not shuffle. */
export function stage<K, V>(steps: PlainStage<K, V>): Stage;
export function stage<K, Order, V>(steps: SortedStage<K, Order, V>): Stage;
export function stage(steps: object): Stage {
  return steps;
}

/** The default export of `job.js` or `job.ts`: the work to do, or a function from the parameters to that. */
export function job(definition: Work | Definition): Definition {
  return typeof definition === "function" ? definition : () => definition;
}

const JOB_SETTINGS = ["name", "stages", "inputs", "outputFormat", "outputs", "sideFiles"];
const SHUFFLING = ["combine", "partition", "reduce", "totalOrder", "secondarySort", "reducers"] as const;
const STAGE_SETTINGS = ["name", "map", "where", ...SHUFFLING, "binary", "columns"];

export function describeJob(job: Job): object {
  refuseUnknown("a job", job, JOB_SETTINGS);
  const tables = (named: Job["inputs"] = {}) =>
    new Map(Object.entries(named).map(([name, table]) => [name, describeTable(table)]));
  const isChain = job.stages.every((stage) => !describeFilters(stage).size && !stage[WIRING]);
  return {
    version: isChain ? CONTRACT_VERSION : VERSION_WITH_GRAPHS,
    provisional: job.stages.filter((stage) => stage[WIRING]?.isProvisional).length,
    name: job.name ?? null,
    short_context: true,
    stages: job.stages.map(describeStage),
    inputs: tables(job.inputs),
    output: { format: job.outputFormat ?? null },
    outputs: tables(job.outputs),
    side_files: job.sideFiles ?? [],
  };
}

export function describeTable(table: Input | Output): object {
  refuseUnknown("an input or output", table, ["format", "columns"]);
  const { format = null, columns } = table;
  return { format, columns: describeColumns(columns), rows: columns !== undefined };
}

function describeColumns(columns: Columns = {}): object[] {
  if (Array.isArray(columns)) return columns.map(([name, type]) => ({ name, type }));
  const entries = Object.entries(columns);
  const moved = entries.find(([name]) => /^(0|[1-9]\d*)$/.test(name));
  if (moved && entries.length > 1) {
    throw new TypeError(`an object forgets the place of the column ${moved[0]}: use [[name, type], ...]`);
  }
  return entries.map(([name, type]) => ({ name, type }));
}

function describeStage(stage: Stage): object {
  refuseUnknown("a stage", stage, STAGE_SETTINGS);
  if (stage.partition && stage.totalOrder)
    throw new TypeError("a stage cannot have both partition and totalOrder");
  if (stage.combine && stage.secondarySort)
    throw new TypeError("a stage cannot have both combine and secondarySort");
  return {
    name: stage.name ?? null,
    inputs: typeof stage.map === "object" ? Object.keys(stage.map).filter((name) => name !== PREVIOUS) : null,
    reduce: SHUFFLING.some((setting) => stage[setting]),
    combine: Boolean(stage.combine),
    partitioner: stage.partition ? "own" : stage.totalOrder ? "range" : "hash",
    secondary_sort: Boolean(stage.secondarySort),
    reducers: stage.reducers ?? null,
    columns: describeColumns(stage.columns),
    filters: describeFilters(stage),
    ...(stage[WIRING] && describeWiring(stage[WIRING])),
  };
}

function describeWiring({ id, inputs, reads, broadcasts, output }: Wiring): object {
  return { id, inputs, reads, broadcasts, output };
}

function describeFilters({ where = [] }: Stage): Map<string, object[]> {
  const isList = Array.isArray(where) || typeof where !== "object";
  const filters = Object.entries(isList ? { main: where } : where) as [string, readonly Comparison[]][];
  const used = filters.filter(([, comparisons]) => comparisons.length !== 0);
  return new Map(used.map(([name, comparisons]) => [name, Array.from(comparisons, describeComparison)]));
}

function describeComparison(comparison: Comparison): object {
  const [column, operator, value] = Array.isArray(comparison) && comparison.length === 3 ? comparison : [];
  if (value instanceof Date) return { column, operator, value: value.toISOString() };
  const isPlain = ["string", "number", "bigint", "boolean"].includes(typeof value);
  if (isPlain || value instanceof CalendarDate || value instanceof Decimal) {
    return { column, operator, value: String(value) };
  }
  throw new TypeError(`where takes a list of comparisons such as ["units", ">=", 1], not [${comparison}]`);
}

/**
 * Throws on an unknown setting, since in plain JavaScript no compiler catches a typo such as `reducer` for `reduce`.
 */
export function refuseUnknown(what: string, settings: object, known: string[]): void {
  const unknown = Object.keys(settings).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`${what} has no setting "${unknown}": use ${known.join(", ")}`);
}
