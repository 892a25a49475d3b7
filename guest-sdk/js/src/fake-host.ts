/** The host that `testing.ts` gives a job: everything is in memory. */

import { columnOf, encoded, itemOf, toLatin1, toUtf8 } from "./bytes.ts";
import type { Column, Groups, Host, Kind, Problem, Records, Sizes } from "./host.ts";
import { decodeKey, writeKey } from "./keys.ts";
import type { Input } from "./model.ts";
import type { Key, Value } from "./scalars.ts";
import { decodeValue, writeValue } from "./values.ts";

/** A file: its text, or an array of its records, which are lines, rows (objects) or pairs (arrays). */
export type Content = string | Uint8Array | readonly unknown[];

/** The results of a test run. */
export interface Finished {
  /** The main output, with the reducers' pairs in order of reducer. */
  pairs: [Key, Value][];
  /** What went to subfolders, by path: `rejected`, `dt=2026-01-02` or `rejected/dt=2026-01-02`. */
  outputs: Record<string, [Key, Value][]>;
  counters: Record<string, number>;
  /** The error of each skipped record. */
  skipped: string[];
  /** The records of the dataset that is the main output. One that fills columns comes as an array. */
  records: Value[];
  /** The name of each stage that ran. */
  stages: (string | null)[];
}

/** An encoded key and value. */
export interface Pair {
  key: Uint8Array;
  value: Uint8Array;
}

/** An encoded pair that a task emitted, with its reducer and its order key. */
export interface Emitted extends Pair {
  partition: number;
  order: Uint8Array;
}

const NOTHING = new Uint8Array();

/** The stand-in for the engine. */
export class FakeHost implements Host {
  readonly result: Finished = { pairs: [], outputs: {}, counters: {}, skipped: [], records: [], stages: [] };
  readonly emitted: Emitted[] = [];
  batches: Records[] = [];
  groups: Groups[] = [];
  task = 0;
  /** The output of the earlier stages that the running one has as side files. */
  broadcasts = new Map<string, Records>();
  readonly #blocks: Uint8Array[] = [];
  readonly #readers: Records[][] = [];

  constructor(
    private readonly sideFiles: Readonly<Record<string, Content>>,
    readonly known: Sizes,
  ) {}

  /** Records a stage's pairs and their size. `output` is null if the stage writes only for later stages. */
  finishStage(name: string | null, id: number, output: string | null, pairs: Pair[]): void {
    const bytes = pairs.reduce((sum, { key, value }) => sum + 8 + key.length + value.length, 0);
    this.known.stages.push({ id, bytes, records: pairs.length });
    this.result.stages.push(name);
    if (output === null) return;
    const kept = output ? (this.result.outputs[output] ??= []) : this.result.pairs;
    for (const { key, value } of pairs) kept.push([decodeKey(key), decodeValue(value)]);
    this.result.records = this.result.pairs.map(([, value]) => value);
  }

  read(input: string, path: string, content: Content, format?: string | null): Records {
    if (!Array.isArray(content) && !["lines", "key-value", "raw"].includes(format ?? "lines")) {
      throw new Error(`the test helper cannot read text as ${format}: give it an array of the records`);
    }
    return batchOf(input, path, ...recordsOf(content, format?.split(":")[0]));
  }

  index(): number {
    return this.task;
  }

  readRecords(): Records | undefined {
    return this.batches.shift();
  }

  readGroups(): Groups | undefined {
    return this.groups.shift();
  }

  emit(keys: Column, orders: Column, values: Column, partitions: Uint32Array): void {
    for (let index = 0; index < keys.ends.length; index++) {
      const [key, order, value] = [keys, orders, values].map((column) => itemOf(column, index));
      this.emitted.push({ key, order, value, partition: partitions[index] ?? 0 });
    }
  }

  emitTo(output: string, folders: Column, keys: Column, values: Column): void {
    for (let index = 0; index < keys.ends.length; index++) {
      const parts = (decodeKey(itemOf(folders, index)) as Key[]).map(
        (part, at) => `${at % 2 ? "=" : "/"}${part}`,
      );
      const pairs = (this.result.outputs[[output, ...parts].join("").replace(/^\//, "")] ??= []);
      pairs.push([decodeKey(itemOf(keys, index)), decodeValue(itemOf(values, index))]);
    }
  }

  combined(): void {
    // The built-in counters are not kept.
  }

  count(name: string, amount: bigint): void {
    this.result.counters[name] = (this.result.counters[name] ?? 0) + Number(amount);
  }

  sideFileSize(name: string): bigint | undefined {
    return Object.hasOwn(this.sideFiles, name) ? BigInt(this.#sideBytes(name).length) : undefined;
  }

  readSideFile(name: string, offset: bigint, length: number): Uint8Array {
    return this.#sideBytes(name).subarray(Number(offset), Number(offset) + length);
  }

  #sideBytes(name: string): Uint8Array {
    const content = this.sideFiles[name];
    return bytesOf(Array.isArray(content) ? content.map((line) => `${line}\n`).join("") : content);
  }

  openSideRecords(name: string, description: Uint8Array): number {
    const { format } = decodeValue(description) as Input;
    const records = this.broadcasts.get(name) ?? this.read(name, name, this.sideFiles[name], format);
    return this.#readers.push([records]) - 1;
  }

  readSideRecords(reader: number): Records | undefined {
    return this.#readers[reader].shift();
  }

  sizes(): Uint8Array {
    return encoded(writeValue, this.known);
  }

  writeBlock(block: Uint8Array): void {
    this.#blocks.push(block);
  }

  readBlock(index: number): Uint8Array {
    return this.#blocks[index];
  }

  clearBlocks(): void {
    this.#blocks.length = 0;
  }

  setStack(): void {
    // Does nothing. Only the real host shows this stack, when it fails a task itself.
  }

  skip({ message }: Problem): void {
    this.result.skipped.push(message);
  }

  fail(): void {
    // Returns, so that the job's own error goes on to the test.
  }
}

function bytesOf(text: unknown): Uint8Array {
  return text instanceof Uint8Array ? text : toUtf8(String(text));
}

function fromLatin1(text: string): Uint8Array {
  return Uint8Array.from(text, (character) => character.charCodeAt(0));
}

function recordsOf(content: Content, format?: string): [Kind, Pair[]] {
  if (!Array.isArray(content)) {
    if (format === "raw") return ["chunks", [{ key: NOTHING, value: bytesOf(content) }]];
    const lines = toLatin1(bytesOf(content)).split(/\r\n?|\n/);
    return recordsOf((lines.at(-1) ? lines : lines.slice(0, -1)).map(fromLatin1), format);
  }
  if (format === "key-value") return [format, content.map(keyAndValue)];
  if (Array.isArray(content[0])) {
    const encode = ([key, value]: unknown[]) => ({
      key: encoded(writeKey, key),
      value: encoded(writeValue, value),
    });
    return ["pairs", content.map(encode)];
  }
  if (typeof content[0] === "string" || content[0] instanceof Uint8Array) {
    return ["bytes", content.map((line) => ({ key: NOTHING, value: bytesOf(line) }))];
  }
  return ["rows", content.map((row) => ({ key: NOTHING, value: encoded(writeValue, row) }))];
}

function keyAndValue(record: unknown): Pair {
  if (Array.isArray(record)) return { key: bytesOf(record[0]), value: bytesOf(record[1]) };
  const [key, ...rest] = toLatin1(bytesOf(record)).split("\t");
  return { key: fromLatin1(key), value: fromLatin1(rest.join("\t")) };
}

export function batchOf(
  input: string,
  file: string,
  kind: Kind,
  records: Pair[],
  stage: number | null = null,
): Records {
  const folders = new Map([...file.matchAll(/([^/=]+)=([^/]*)\//g)].map(([, name, value]) => [name, value]));
  const values = columnOf(records.map(({ value }) => value));
  return {
    source: encoded(writeValue, { input, stage, file, folders, kind }),
    keys: columnOf(records.map(({ key }) => key)),
    values,
    offsets: BigUint64Array.from(records, (_, index) => BigInt((values.ends[index - 1] ?? 0) + index)),
  };
}

/** Leaves one pair for each key. As in the engine, the combiner is not called for a single value. */
export function combineByKey(pairs: Emitted[], combine: (groups: Groups) => Column): Emitted[] {
  const byKey = new Map<string, Emitted[]>();
  for (const pair of pairs) {
    const same = byKey.get(toLatin1(pair.key)) ?? [];
    same.push(pair);
    byKey.set(toLatin1(pair.key), same);
  }
  return Array.from(byKey.values(), (same) => {
    if (same.length === 1) return same[0];
    const [keys, values] = [columnOf([same[0].key]), columnOf(same.map(({ value }) => value))];
    const ends = Uint32Array.of(same.length);
    const merged = combine({ keys, ends, orders: columnOf([]), values, unfinished: false });
    return { ...same[0], value: merged.data };
  });
}

/** Sorts pairs, and gives each value a batch of its own, as the host may. */
export function groupsOf(pairs: Emitted[]): Groups[] {
  const compare = (a: Uint8Array, b: Uint8Array) =>
    Number(toLatin1(a) > toLatin1(b)) - Number(toLatin1(a) < toLatin1(b));
  pairs.sort((a, b) => compare(a.key, b.key) || compare(a.order, b.order));
  return pairs.map(({ key, order, value }, index) => ({
    keys: columnOf([key]),
    ends: Uint32Array.of(1),
    orders: columnOf([order]),
    values: columnOf([value]),
    unfinished: index + 1 < pairs.length && compare(key, pairs[index + 1].key) === 0,
  }));
}
