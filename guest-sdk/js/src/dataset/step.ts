/** A dataset's steps as the author wrote them, and calling the author's functions. */

import type { Key } from "../scalars.ts";
import { authorsFrames, blame } from "../stack.ts";

/** A function of one record, with its types erased. */
export type Of<Result = unknown> = (record: unknown) => Result;

/** The names of the fields of `T` that hold an `F`. */
export type FieldOf<T, F = Key> = { [Name in keyof T & string]: T[Name] extends F ? Name : never }[keyof T &
  string];

/** A key of a record: a field's name, several names, or a function. */
export type By<T> = FieldOf<T> | readonly FieldOf<T>[] | ((record: T) => Key);

/** The type of what a `By` gives. */
export type KeyOf<T, B> = B extends (record: T) => infer K
  ? K
  : B extends keyof T
    ? T[B]
    : { -readonly [Index in keyof B]: B[Index] extends keyof T ? T[B[Index]] : never };

/** One call of a dataset's method in the job's source. It prints as `map at job.ts:12`. */
export class Step {
  readonly #stack = new Error().stack ?? "";
  #place: string | undefined;

  constructor(readonly method: string) {}

  /** `FILE:LINE`. */
  get place(): string {
    return (this.#place ??= authorsFrames(this.#stack)[0]?.place ?? "an unknown line");
  }

  toString(): string {
    return `${this.method} at ${this.place}`;
  }

  /** Wraps a function of one or two arguments, so that its errors name this step. */
  guard<Result>(work: (one: never, other: never) => Result): (one: unknown, other?: unknown) => Result {
    if (typeof work !== "function") throw new TypeError(`${this}: expected a function, not ${typeof work}`);
    return (one, other) => {
      try {
        return other === undefined ? (work as Of<Result>)(one) : work(one as never, other as never);
      } catch (error) {
        throw blame(error, this);
      }
    };
  }

  /** Makes the function that gives a record's key. */
  key(by: unknown): Of {
    if (typeof by === "string") return this.guard(field(by));
    if (!Array.isArray(by)) return this.guard(by as Of);
    const fields = by.map(field);
    return this.guard((record) => fields.map((of) => of(record)));
  }
}

/** Makes the function that gives a field, which the record must have. */
export function field(name: string): Of {
  return (record) => {
    const value = (record as Partial<Record<string, unknown>> | null)?.[name];
    if (value === undefined) throw new TypeError(`the record has no field "${name}"`);
    return value;
  };
}

/** Wraps an array key for emitting. Otherwise `[x]` and `x` would have the same encoding. */
export function wrapKey(key: unknown): unknown {
  return Array.isArray(key) ? [key] : key;
}

export function unwrapKey(decoded: unknown): unknown {
  return Array.isArray(decoded) ? decoded[0] : decoded;
}
