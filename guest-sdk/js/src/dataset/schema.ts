/** A table's columns, and the type of row that TypeScript makes of them. */

import { CalendarDate, Decimal, Descending, Float, type Value } from "../scalars.ts";
import { field, type Of } from "./step.ts";

/** From a column's name to its type, such as `text` or `decimal(9,2)`. With `?` after the type, it may be null. */
export type Schema = Readonly<Record<string, string>>;

/** What a column of each plain type holds. */
interface PlainTypes {
  text: string;
  bytes: Uint8Array;
  bool: boolean;
  int: number;
  float: number;
  date: CalendarDate;
  timestamp: Date;
  local_timestamp: Date;
}

/** What a column of this type holds. The engine lets any item of a list or a map be null. */
type Content<Type> = Type extends `${infer Inner}?`
  ? Content<Inner> | null
  : Type extends keyof PlainTypes
    ? PlainTypes[Type]
    : Type extends `decimal(${string})`
      ? Decimal
      : Type extends `list<${infer Item}>`
        ? (Content<Item> | null)[]
        : Type extends `map<${infer Item}>`
          ? Record<string, Content<Item> | null>
          : Type extends `struct<${string}>`
            ? Record<string, Value>
            : Value;

/** A row with these columns. */
export type Row<S extends Schema> = { -readonly [Name in keyof S]: Content<S[Name]> } & {};

/** The columns as the engine takes them: without `?`, since to the engine every column is nullable. */
export function columnsOf(schema: Schema): [name: string, type: string][] {
  const columns = Object.entries(schema);
  const moved = columns.find(([name]) => /^(0|[1-9]\d*)$/.test(name));
  if (moved && columns.length > 1) {
    throw new TypeError(
      `an object forgets the place of the column ${moved[0]}: use a stage, with [[name, type], ...]`,
    );
  }
  return columns.map(([name, type]) => {
    if (typeof type !== "string")
      throw new TypeError(`the column "${name}" needs a type such as "text" or "int?"`);
    return [name, type.replace(/\?$/, "")];
  });
}

/**
 * Returns a function that rejects a row with a null in a required column. It also drops the columns that the row has
 * only because the input is read elsewhere too.
 */
export function rowReader(schema: Schema): Of {
  const names = Object.keys(schema);
  const required = names.filter((name) => !/^any$|\?$/.test(schema[name]));
  return (record) => {
    const row = record as Record<string, unknown>;
    for (let index = 0; index < required.length; index++) {
      const name = required[index];
      if (row[name] === null || row[name] === undefined) {
        throw new TypeError(`the column "${name}" is null: to allow that, declare it as "${schema[name]}?"`);
      }
    }
    if (Object.keys(row).length === names.length) return row;
    return Object.fromEntries(names.map((name) => [name, row[name] ?? null]));
  };
}

/**
 * Returns a function that converts a record to the value to write. An object fills the columns by name, and any other
 * record fills them in order.
 */
export function rowWriter(names: readonly string[]): Of {
  const fields = names.map(field);
  return (record) => (names.length && hasFields(record) ? fields.map((of) => of(record)) : record);
}

/** Whether the record is an object that is encoded with its fields' names. */
export function hasFields(record: unknown): record is Record<string, unknown> {
  if (typeof record !== "object" || record === null) return false;
  if (Object.getPrototypeOf(record) === Object.prototype) return true;
  const isWrapper = [CalendarDate, Decimal, Descending, Float].some((wrapper) => record instanceof wrapper);
  return !isWrapper && Object.prototype.toString.call(record) === "[object Object]";
}
