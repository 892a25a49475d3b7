/** `console`, which writes to the task's log. */

import { explain } from "../stack.ts";
import { native } from "./native.ts";

const DEEPEST_SHOWN = 4;

/** A value much as source would write it. The limit on depth also ends cycles. */
function inspect(value: unknown, depth = 0): string {
  if (typeof value === "string") return depth ? JSON.stringify(value) : value;
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[Function ${value.name}]`;
  if (typeof value !== "object" || value === null || value instanceof RegExp) return String(value);
  if (value instanceof Error) return explain(value).stack.trimEnd();
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  const kind = Object.getPrototypeOf(value)?.constructor?.name ?? "Object";
  if (depth >= DEEPEST_SHOWN) return `[${kind}]`;
  const [prefix, inner] = [
    /^(Object|Array)$/.test(kind) ? "" : `${kind} `,
    (it: unknown) => inspect(it, depth + 1),
  ];
  if (value instanceof Map)
    return `${prefix}{ ${Array.from(value, (it) => it.map(inner).join(" => ")).join(", ")} }`;
  // An iterator is left unread.
  if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) {
    return `${prefix}[${Array.from(value as Iterable<unknown>, inner).join(", ")}]`;
  }
  const fields = Object.entries(value).map(([name, field]) => `${name}: ${inner(field)}`);
  return fields.length ? `${prefix}{ ${fields.join(", ")} }` : `${prefix}{}`;
}

/** Fills the `%s`, `%d` and the like of a first argument that is a string. */
function log(...items: unknown[]): void {
  const fill = (mark: string): string => {
    if (mark === "%%" || !items.length) return mark === "%%" ? "%" : mark;
    const item = items.shift();
    if (mark === "%d" || mark === "%i") return String(parseInt(String(item)));
    return mark === "%c" ? "" : inspect(item);
  };
  const isFormat = typeof items[0] === "string" && items.length > 1;
  const filled = isFormat ? [(items.shift() as string).replace(/%[sdifoOc%]/g, fill)] : [];
  native.print(
    native.toUtf8(`${[...filled, ...items.map((item) => inspect(item))].join(" ")}\n`.toWellFormed()),
  );
}

const counts = new Map<string, number>();

const PRINTING = [
  "log",
  "info",
  "warn",
  "error",
  "debug",
  "dir",
  "dirxml",
  "table",
  "group",
  "groupCollapsed",
];
// A task's clock stands still, so there is nothing to time.
const SILENT = ["clear", "groupEnd", "time", "timeLog", "timeEnd"];

export const console = {
  ...Object.fromEntries(PRINTING.map((name) => [name, log])),
  ...Object.fromEntries(SILENT.map((name) => [name, () => undefined])),
  assert: (holds: unknown, ...items: unknown[]) => void (holds || log("Assertion failed", ...items)),
  trace: (...items: unknown[]) => log(...items, Object.assign(new Error(), { name: "Trace" })),
  count: (label = "default") =>
    log(`${label}: ${counts.set(label, (counts.get(label) ?? 0) + 1).get(label)}`),
  countReset: (label = "default") => void counts.delete(label),
};
