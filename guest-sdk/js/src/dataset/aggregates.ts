/** Aggregate functions. As in SQL, all but `count` ignore null. */

import type { Decimal, Key, Value } from "../scalars.ts";
import { add, checkNumeric, isBefore, type Numeric } from "./numbers.ts";
import { type FieldOf, type KeyOf, Step } from "./step.ts";

/**
 * An aggregate function. Each record starts a state, and states are merged in any order and grouping.
 *
 * The state null stands for no records. `merge` and `finish` never get it, and it gives the result null.
 */
export interface Aggregate<T, Result, State = unknown> {
  start(record: T): State | null;
  merge(a: State, b: State): State;
  finish(state: State): Result;
}

/** A field's name, or a function of the record, that gives an `F`. */
type Measure<T, F> = FieldOf<T, F> | ((record: T) => F);

/** `null` if the measure is nullable, since a group whose values are all null gives null. */
type NullIfAny<F> = Extract<F, null>;

/** The type of a sum of `F`. */
export type Sum<F> =
  | (F extends Decimal ? Decimal : F extends number ? number : F extends bigint ? number | bigint : never)
  | NullIfAny<F>;

const unchanged = <State>(state: State): State => state;

/** What `aggregate` hands to its function: the built-in aggregates over records of type `T`. */
export class Aggregates<T> {
  /** How many records there are. */
  count(): Aggregate<T, number> {
    return { start: () => 1, merge: (a, b) => (a as number) + (b as number), finish: Number };
  }

  /** The sum, which is exact for integers and decimals. */
  sum<const M extends Measure<T, Numeric | null>>(of: M): Aggregate<T, Sum<KeyOf<T, M>>> {
    const measure = new Step("sum").key(of);
    return { start: (record) => checkNumeric(measure(record)), merge: add, finish: unchanged as never };
  }

  /** The mean, as a float. */
  mean<const M extends Measure<T, Numeric | null>>(of: M): Aggregate<T, number | NullIfAny<KeyOf<T, M>>> {
    const measure = new Step("mean").key(of);
    return this.custom<[unknown, number], number>({
      start(record) {
        const number = checkNumeric(measure(record));
        return number === null ? null : [number, 1];
      },
      merge: (a, b) => [add(a[0], b[0]), a[1] + b[1]],
      finish: ([sum, count]) => Number(sum) / count,
    }) as never;
  }

  /** The minimum, in the order of keys. NaN is ignored. */
  min<const M extends Measure<T, Key>>(of: M): Aggregate<T, KeyOf<T, M>> {
    return extreme(new Step("min").key(of), isBefore);
  }

  /** The maximum, in the order of keys. NaN is ignored. */
  max<const M extends Measure<T, Key>>(of: M): Aggregate<T, KeyOf<T, M>> {
    return extreme(new Step("max").key(of), (a, b) => isBefore(b, a));
  }

  /** Defines your own aggregate. Its state is sent between tasks, so it must be an encodable `Value`. */
  custom<State extends Value | unknown[], Result = State>(
    steps: Omit<Aggregate<T, Result, State>, "finish"> & { finish?(state: State): Result },
  ): Aggregate<T, Result | null> {
    return { finish: unchanged, ...steps } as Aggregate<T, Result>;
  }
}

function extreme<T>(
  start: (record: T) => unknown,
  beats: (a: unknown, b: unknown) => boolean,
): Aggregate<T, never> {
  const merge = (a: unknown, b: unknown) => (Number.isNaN(a) || (!Number.isNaN(b) && beats(b, a)) ? b : a);
  return { start, merge, finish: unchanged as never };
}

/** One aggregate, or an array or an object of several. */
export type Summary<T> =
  Aggregate<T, unknown> | readonly Aggregate<T, unknown>[] | Readonly<Record<string, Aggregate<T, unknown>>>;

/** What a `Summary` gives: the same shape, with results in place of aggregates. */
export type ResultOf<S> = S extends { start: (record: never) => unknown; finish(state: never): infer Result }
  ? Result
  : { -readonly [Name in keyof S]: ResultOf<S[Name]> };

/** Combines a summary's aggregates into one. Its state is an array of their states, and is never null. */
export function together(summary: Summary<unknown>): Aggregate<unknown, unknown, unknown[]> {
  const isOne = typeof (summary as Partial<Aggregate<unknown, unknown>> | undefined)?.merge === "function";
  const parts = (isOne ? [summary] : Object.values(summary ?? {})) as Aggregate<unknown, unknown>[];
  if (!parts.length || !parts.every((part) => typeof part?.merge === "function")) {
    throw new TypeError("aggregate takes a function such as (all) => [all.count(), all.sum(field)]");
  }
  return {
    start: (record) => parts.map((part) => part.start(record)),
    merge(states, others) {
      for (let index = 0; index < parts.length; index++) {
        const a = states[index];
        const b = others[index];
        states[index] = a === null ? b : b === null ? a : parts[index].merge(a, b);
      }
      return states;
    },
    finish(states) {
      const results = states.map((state, index) => (state === null ? null : parts[index].finish(state)));
      if (isOne || Array.isArray(summary)) return isOne ? results[0] : results;
      return Object.fromEntries(Object.keys(summary).map((name, index) => [name, results[index]]));
    },
  };
}
