/** The public dataset API. Each method only records a step, and how to lower it to stages. */

import { type Comparison, refuseUnknown, type Stage } from "../model.ts";
import type { Key, Value } from "../scalars.ts";
import { Aggregates, type ResultOf, type Sum, type Summary, together } from "./aggregates.ts";
import {
  channelFrom,
  extend,
  filtering,
  flatMapping,
  guardedMapping,
  type Link,
  mapping,
  type Pair,
  withLink,
} from "./flow.ts";
import { join, type Kind } from "./joins.ts";
import { add, checkNumeric, type Numeric } from "./numbers.ts";
import type { Node } from "./plan.ts";
import type { Declaration } from "./planner.ts";
import { sampling } from "./sample.ts";
import { columnsOf, hasFields, type Row, rowReader, rowWriter, type Schema } from "./schema.ts";
import * as shuffles from "./shuffles.ts";
import { type By, type KeyOf, type Of, Step } from "./step.ts";
import { Write } from "./write.ts";

/** Any value except `undefined`. The `[]` makes TypeScript infer `[word, 1]` as a tuple. */
type AnyRecord = [] | NonNullable<unknown> | null;

/** A record that is a key and a value. */
type Keyed<V = unknown> = readonly [Key, V];

/** How to read a table. */
export interface ReadOptions {
  format?: string;
  /** The engine's own filter, which can skip data that cannot match without reading it. */
  where?: readonly Comparison[];
}

/** Where and how to write a dataset. */
export interface WriteOptions<T, S extends Schema = Schema> {
  /** Defaults to the columns that were read, if the records are still those rows. */
  columns?: S;
  /** By default Parquet if there are columns, and otherwise text. */
  format?: string;
  /** A named output, in place of the main one. */
  to?: string;
  /** For `name=value` subfolders, each name with the key that gives its value. */
  folders?: Readonly<Record<string, By<T>>>;
}

/** Makes it a type error to write a column that an object record has no field for. */
type Fitting<T, S> = T extends Key
  ? unknown
  : T extends readonly unknown[]
    ? unknown
    : string extends keyof S
      ? unknown
      : { columns?: { [Name in keyof S]: Name extends keyof T ? S[Name] : never } };

/** The keys of a join. The right key may be left out if it is the same as the left. */
type JoinKeys<T, U> = [key: By<T>, rightKey: By<U>] | [key: By<T> & By<U>];

/**
 * Records of type `T`, which may be far more than fit in memory. It may be used any number of times.
 *
 * The functions that its steps take must depend only on their arguments. Records cross between stages as values, so an
 * instance of a class arrives as a plain object.
 */
export class Dataset<T> {
  readonly #node: Node;
  /** The columns of its records, while they are still the rows that were read. */
  readonly #schema: Schema | undefined;

  private constructor(node: Node, schema?: Schema) {
    this.#node = node;
    this.#schema = schema;
  }

  /** The rows of a table, with these columns or else with all. `main` is the name of `--input`. */
  static read<const S extends Schema>(input: string, columns: S, options?: ReadOptions): Dataset<Row<S>>;
  static read<T = Record<string, Value>>(input: string, columns?: null, options?: ReadOptions): Dataset<T>;
  static read(input: string, schema?: Schema | null, options: ReadOptions = {}): unknown {
    refuseUnknown("read", options, ["format", "where"]);
    const step = new Step("read");
    const table = { format: options.format, columns: columnsOf(schema ?? {}) };
    if (!schema || !table.columns.length) return Dataset.#source(step, input, table, options.where);
    const rows = Dataset.#source(step, input, table, options.where, guardedMapping(step, rowReader(schema)));
    return new Dataset(rows.#node, schema);
  }

  /** The lines of an input, or its records in the format `fixed` or `delimited`. */
  static lines(input = "main", { format }: { format?: string } = {}): Dataset<string> {
    return Dataset.#source(new Step("lines"), input, { format });
  }

  /** The keys and values of an input in the format `pairs`, `sequence` or `key-value`. */
  static readPairs<K = Key, V = Value>(input = "main", { format = "pairs" } = {}): Dataset<[K, V]> {
    return Dataset.#source(new Step("readPairs"), input, { format });
  }

  static #source<T>(step: Step, name: string, input: Declaration, where?: ReadOptions["where"], link?: Link) {
    const channel = channelFrom(name, where);
    const lower: Node["lower"] = (planner) => {
      planner.declareInput(name, input);
      return [link ? withLink(channel, link) : channel];
    };
    return new Dataset<T>({ step, parents: [], lower });
  }

  /** Turns each record into another. */
  map<U extends AnyRecord>(change: (record: T) => U): Dataset<U> {
    return this.#map(new Step("map"), change);
  }

  /** Turns each record into any number of others. The function may be a generator, or return nothing. */
  flatMap<U extends AnyRecord>(expand: (record: T) => Iterable<U> | null | undefined): Dataset<U> {
    const step = new Step("flatMap");
    return this.#then(step, flatMapping(step, expand as Of), true);
  }

  /** Keeps the records for which the function is true. */
  filter<U extends T>(keeps: (record: T) => record is U): Dataset<U>;
  filter(keeps: (record: T) => unknown): Dataset<T>;
  filter(keeps: (record: T) => unknown): Dataset<T> {
    const step = new Step("filter");
    return this.#then(step, filtering(step.guard(keeps)), true, this.#schema);
  }

  /** Keeps each record with probability `fraction`. The choice depends on `--seed` and on how the input is split. */
  sample(fraction: number): Dataset<T> {
    if (!(fraction >= 0 && fraction <= 1))
      throw new RangeError(`the fraction ${fraction} is not from 0 to 1`);
    const lower: Node["lower"] = (planner, flow) =>
      extend(flow, sampling(fraction, planner.stepNumber), true);
    return this.#derive(new Step("sample"), lower, this.#schema);
  }

  /** The records of both, with any duplicates. */
  union<U>(other: Dataset<U>): Dataset<T | U> {
    const lower: Node["lower"] = (planner, first, second) =>
      planner.sideBySide(planner.channels(first), planner.channels(second));
    const isAlike = JSON.stringify(this.#schema) === JSON.stringify(other.#schema);
    const node = { step: new Step("union"), parents: [this.#node, other.#node], lower };
    return new Dataset(node, isAlike ? this.#schema : undefined);
  }

  /** Removes duplicate records. The order of an object's fields does not matter. */
  distinct(): Dataset<T> {
    const step = new Step("distinct");
    const pairs = this.#map(step, (record) => [asKey(record), record]);
    return pairs.#combine(step, { combine: (first) => first }).#then(step, VALUES, false, this.#schema);
  }

  /** Sorts the records over all the output's files. Those with equal keys keep their order. */
  sort(by: By<T>): Dataset<T> {
    return this.#sort(new Step("sort"), by);
  }

  /** The first `count` records that `sort` would give. Each task emits only its own first `count`. */
  top(count: number, by: By<T>): Dataset<T> {
    if (!Number.isSafeInteger(count) || count < 0) throw new RangeError(`${count} is not a count of records`);
    return this.#sort(new Step("top"), by, count);
  }

  /** Groups the records by a key. */
  groupBy<K extends Key | []>(key: (record: T) => K): Grouped<K, T>;
  groupBy<const B extends By<T>>(key: B): Grouped<KeyOf<T, B>, T>;
  groupBy(by: By<T>): Grouped<unknown, T> {
    const step = new Step("groupBy");
    const key = step.key(by);
    return this.#map(step, (record) => [key(record), record]).#grouped();
  }

  /** Groups the values of `[key, value]` records by their keys. */
  groupByKey<P extends Keyed>(this: Dataset<P>): Grouped<P[0], P[1]> {
    return this.#grouped();
  }

  /** Merges the values of each key into one. The function must be associative and commutative. */
  reduceByKey<P extends Keyed>(this: Dataset<P>, merge: (a: P[1], b: P[1]) => P[1]): Dataset<P> {
    const step = new Step("reduceByKey");
    return this.#combine(step, { combine: step.guard(merge) });
  }

  /** Adds up the numbers of each key. */
  sumByKey<P extends Keyed<Numeric | null>>(this: Dataset<P>): Dataset<[P[0], Sum<P[1]>]> {
    const step = new Step("sumByKey");
    const checked = (record: unknown) => {
      if (typeof (record as Pair | null)?.[1] !== "number" && Array.isArray(record)) checkNumeric(record[1]);
      return record;
    };
    return this.#map(step, checked).#combine(step, { combine: add });
  }

  /** Aggregates all records into one. An empty dataset stays empty. See `Grouped.aggregate`. */
  aggregate<const S extends Summary<T>>(choose: (all: Aggregates<T>) => S): Dataset<ResultOf<S>> {
    const step = new Step("aggregate");
    const everything = this.#map(step, (record) => [0, record]);
    return everything.#aggregate(step, choose, 1).#then(step, VALUES);
  }

  /**
   * Inner join: pairs each record of this dataset with each record of `right` that has an equal key.
   *
   * A key that is null, or an array that holds one, matches nothing. If one side turns out small it is broadcast, and
   * otherwise both are shuffled. Neither way depends on any key's records fitting in memory.
   */
  join<U>(right: Dataset<U>, ...keys: JoinKeys<T, U>): Dataset<[T, U]> {
    return this.#join("join", right, keys);
  }

  /** As `join`, but also keeps this dataset's unmatched records, paired with null. */
  leftJoin<U>(right: Dataset<U>, ...keys: JoinKeys<T, U>): Dataset<[T, U | null]> {
    return this.#join("leftJoin", right, keys);
  }

  /** As `join`, but also keeps both sides' unmatched records, paired with null. It always shuffles. */
  fullJoin<U>(right: Dataset<U>, ...keys: JoinKeys<T, U>): Dataset<[T | null, U | null]> {
    return this.#join("fullJoin", right, keys);
  }

  /** The records of this dataset that have a match in `right`, once each. */
  semiJoin<U>(right: Dataset<U>, ...keys: JoinKeys<T, U>): Dataset<T> {
    return this.#join("semiJoin", right, keys, this.#schema);
  }

  /** The records of this dataset that have no match in `right`, including those with a null key. */
  antiJoin<U>(right: Dataset<U>, ...keys: JoinKeys<T, U>): Dataset<T> {
    return this.#join("antiJoin", right, keys, this.#schema);
  }

  /** Writes the records. An object fills the columns by name, and an array in order. */
  write<const S extends Schema>(options?: WriteOptions<T, S> & Fitting<T, S>): Write;
  write(options: WriteOptions<T> = {}): Write {
    refuseUnknown("write", options, ["columns", "format", "to", "folders"]);
    const step = new Step("write");
    const columns = columnsOf(options.columns ?? this.#schema ?? {});
    const output = { format: options.format ?? (columns.length ? "parquet" : "text"), columns };
    const asRow = rowWriter(columns.map(([name]) => name));
    const folders = Object.entries(options.folders ?? {}).map(([name, by]): [string, Of] => [
      name,
      step.key(by),
    ]);
    return new Write(this.#node, step, options.to ?? "", output, (record) => [[], asRow(record)], folders);
  }

  /** Writes keys and values in the format `pairs`, for another job. */
  writePairs<P extends Keyed>(this: Dataset<P>, { to = "" } = {}): Write {
    return new Write(this.#node, new Step("writePairs"), to, { format: "pairs" }, (record) => record as Pair);
  }

  #derive<U>(step: Step, lower: Node["lower"], schema?: Schema): Dataset<U> {
    return new Dataset({ step, parents: [this.#node], lower }, schema);
  }

  #then<U>(step: Step, link: Link, mayShrink = false, schema?: Schema): Dataset<U> {
    return this.#derive(step, (_, flow) => extend(flow, link, mayShrink), schema);
  }

  #map<U>(step: Step, change: (record: T) => unknown): Dataset<U> {
    return this.#then(step, guardedMapping(step, change as Of));
  }

  #combine<U>(step: Step, settings: Stage): Dataset<U> {
    return this.#derive(step, (planner, flow) => shuffles.combine(flow, planner, settings));
  }

  #sort(step: Step, by: By<T>, first?: number): Dataset<T> {
    const key = step.key(by);
    return this.#derive(step, (planner, flow) => shuffles.sort(flow, planner, key, first), this.#schema);
  }

  #join<U, Joined>(
    kind: Kind,
    right: Dataset<U>,
    [key, rightKey = key]: unknown[],
    schema?: Schema,
  ): Dataset<Joined> {
    const step = new Step(kind);
    if (!(right instanceof Dataset))
      throw new TypeError(`${step}: the first argument must be the other dataset`);
    const keys: [Of, Of] = [step.key(key), step.key(rightKey)];
    const lower: Node["lower"] = (planner, ...flows) => join(kind, flows, keys, planner);
    return new Dataset({ step, parents: [this.#node, right.#node], lower }, schema);
  }

  // `#grouped` and `#aggregate` expect records of the form `[key, value]`.

  #grouped<K, V>(): Grouped<K, V> {
    const reduce = <U>(step: Step, expand: (key: never, values: never) => unknown): Dataset<U> => {
      const guarded = step.guard(expand);
      return this.#derive(step, (planner, flow) => shuffles.group(flow, planner, guarded));
    };
    return {
      aggregate: (choose) => this.#aggregate(new Step("aggregate"), choose),
      mapGroups: (change) => reduce(new Step("mapGroups"), (key, values) => [change(key, values)]),
      flatMapGroups: (expand) => reduce(new Step("flatMapGroups"), expand),
    };
  }

  #aggregate<V, U>(step: Step, choose: (all: Aggregates<V>) => Summary<V>, reducers?: number): Dataset<U> {
    const { start, merge, finish } = together(step.guard(choose)(new Aggregates()) as Summary<unknown>);
    const started = this.#map(step, (pair) => [(pair as Pair)[0], start((pair as Pair)[1])]);
    const merged = started.#combine<Pair<unknown[]>>(step, { combine: step.guard(merge), reducers });
    return merged.#map(step, ([key, states]) => [key, finish(states)]);
  }
}

/** Values in groups, one for each key. See `Dataset.groupBy`. */
export interface Grouped<K, V> {
  /**
   * Gives `[key, result]` for each group. With an array or an object of aggregates, the result has that shape.
   * @example grouped.aggregate((all) => ({ orders: all.count(), cents: all.sum("cents") }))
   */
  aggregate<const S extends Summary<V>>(choose: (all: Aggregates<V>) => S): Dataset<[K, ResultOf<S>]>;
  /** Turns each key and its values into one record. The values stream past, so there may be any number of them. */
  mapGroups<U extends AnyRecord>(change: (key: K, values: IterableIterator<V>) => U): Dataset<U>;
  /** As `mapGroups`, but the function gives any number of records. */
  flatMapGroups<U extends AnyRecord>(
    expand: (key: K, values: IterableIterator<V>) => Iterable<U> | null | undefined,
  ): Dataset<U>;
}

const VALUES = mapping((pair) => (pair as Pair)[1]);

/**
 * A key that is the same for equal records. Keys can nest only arrays, so arrays, maps and objects all become arrays
 * that start with a tag.
 */
function asKey(record: unknown): unknown {
  if (Array.isArray(record)) return [0, ...record.map(asKey)];
  if (record instanceof Map) return [1, ...Array.from(record, asKey)];
  if (!hasFields(record)) return record;
  const names = Object.keys(record).sort();
  return [2, ...names.flatMap((name) => [name, asKey(record[name])])];
}
