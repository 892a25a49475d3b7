/** Arithmetic and equality across numbers, bigints and decimals, which one column or two tables may mix. */

import { codec } from "../codec.ts";
import { Decimal, toNumberIfExact } from "../scalars.ts";

/** What can be summed. */
export type Numeric = number | bigint | Decimal;

/** Adds two numeric values. Integers stay exact beyond 2^53, and decimals keep their places. Null is ignored. */
export function add(a: unknown, b: unknown): unknown {
  if (typeof a === "number" && typeof b === "number") {
    const sum = a + b;
    if (Math.abs(sum) <= Number.MAX_SAFE_INTEGER) return sum;
  }
  if (a === null || b === null) return a ?? b;
  if (![a, b].every(isExact)) return Number(a) + Number(b);
  if (a instanceof Decimal || b instanceof Decimal) return addDecimals(String(a), String(b));
  return toNumberIfExact(BigInt(a as number) + BigInt(b as number));
}

/** Returns the item if it is numeric or null. Anything else throws, since `+` would concatenate strings. */
export function checkNumeric(item: unknown): unknown {
  if (typeof item === "number" || typeof item === "bigint" || item === null || item instanceof Decimal)
    return item;
  throw new TypeError(`only numbers, bigints and decimals can be summed, not a value of type ${typeof item}`);
}

function isExact(item: unknown): boolean {
  return typeof item !== "number" || Number.isSafeInteger(item);
}

function addDecimals(...texts: string[]): Decimal {
  const parts = texts.map((text) => text.split("."));
  const places = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const sum = parts.reduce(
    (total, [whole, fraction = ""]) => total + BigInt(whole + fraction.padEnd(places, "0")),
    0n,
  );
  const digits = String(sum < 0 ? -sum : sum).padStart(places + 1, "0");
  const text = places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits;
  return new Decimal(sum < 0 ? `-${text}` : text);
}

/** A decimal as an integer if it is whole, or as the number that prints the same digits, if there is one. */
export function simplest(decimal: Decimal): Numeric {
  const text = decimal.text.replace(/(\.\d*?)0+$/, "$1").replace(/\.$/, "");
  if (!text.includes(".")) return toNumberIfExact(BigInt(text));
  const number = Number(text);
  return significantDigits(String(number)) === significantDigits(text) ? number : decimal;
}

/** A printed number without its sign, leading zeros, point and exponent. */
function significantDigits(text: string): string {
  return text.replace(/^[-0.]+|\.|e.*/g, "");
}

/** Whether `a` sorts before `b` as a key. */
export function isBefore(a: unknown, b: unknown): boolean {
  return typeof a === "number" && typeof b === "number" ? a < b : codec.keyId([a]) < codec.keyId([b]);
}
