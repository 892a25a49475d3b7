/** The types that keys and values may hold beyond JavaScript's own. */

export const MAX_NESTING = 64;

const DAY_MILLISECONDS = 86_400_000;

type Scalar = null | boolean | number | bigint | string | Uint8Array | Date | Float | CalendarDate | Decimal;

/** An array is a compound key, and the empty array is no key at all. */
export type Key = Scalar | Descending | readonly Key[];

/** `null` is no value at all. An object or a `Map` is encoded as a map, with its field names. */
export type Value = Scalar | object;

/** A key, or a part of one, that sorts from high to low. */
export class Descending<T extends Key = Key> {
  constructor(readonly value: T) {}
}

/** A number that is written as a float even when it is whole. It arrives as a plain number. */
export class Float {
  constructor(readonly value: number) {}
}

/** A `Date` that was read with more precision than milliseconds, and keeps it. */
export class Timestamp extends Date {
  /** @param nanosecond From 0 to 999,999, on top of the milliseconds. */
  constructor(
    milliseconds: number,
    readonly nanosecond: number,
  ) {
    super(milliseconds);
  }
}

/** A day, with no time and no zone. */
export class CalendarDate {
  /** @param days Since 1970-01-01. */
  constructor(readonly days: number) {
    if (days !== (days | 0)) throw new RangeError(`${days} is not a number of days`);
  }

  /** Reads `2026-01-02`. */
  static parse(text: string): CalendarDate {
    const time = new Date(`${text}T00:00:00Z`);
    // `Date` would take the 30th of February for a day in March.
    if (Number.isNaN(time.getTime()) || !time.toISOString().startsWith(`${text}T`)) {
      throw new RangeError(`${JSON.stringify(text)} is not a date`);
    }
    return new CalendarDate(time.getTime() / DAY_MILLISECONDS);
  }

  toString(): string {
    return new Date(this.days * DAY_MILLISECONDS).toISOString().replace(/T.*/, "");
  }
}

/** An exact decimal number, as text such as `-12.50`. For arithmetic, hand the text to a library. */
export class Decimal {
  constructor(readonly text: string) {
    if (!/^-?\d+(\.\d+)?$/.test(text)) throw new RangeError(`${JSON.stringify(text)} is not a decimal`);
  }

  toString(): string {
    return this.text;
  }
}

/** Whether a number in a value is written as an integer: if it is whole, exact, and not negative zero. */
export function isInteger(number: number): boolean {
  return Number.isSafeInteger(number) && !Object.is(number, -0);
}

/** Converts a bigint to a number if it is a safe integer. */
export function toNumberIfExact(integer: bigint): number | bigint {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

/** Seconds since 1970, and nanoseconds. */
export function toEpoch(time: Date): [number, number] {
  const seconds = Math.floor(time.getTime() / 1000);
  if (Number.isNaN(seconds)) throw new RangeError("an invalid Date cannot be encoded");
  return [seconds, time.getUTCMilliseconds() * 1e6 + (time instanceof Timestamp ? time.nanosecond : 0)];
}

export function fromEpoch(seconds: number, nanoseconds: number): Date {
  const milliseconds = seconds * 1000 + Math.floor(nanoseconds / 1e6);
  return nanoseconds % 1e6 ? new Timestamp(milliseconds, nanoseconds % 1e6) : new Date(milliseconds);
}

export function checkDepth(role: string, depth: number): void {
  if (depth >= MAX_NESTING) throw new RangeError(`a ${role} may nest at most ${MAX_NESTING} deep`);
}

export function unencodable(role: string, item: unknown): TypeError {
  const kind = item === undefined ? "undefined" : Object.prototype.toString.call(item).slice(8, -1);
  return new TypeError(`a ${role} cannot hold ${kind}`);
}
