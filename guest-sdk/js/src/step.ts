/** Gives mappers and reducers one shape, whether they are generators, plain functions or classes. */

import type { AnyStep } from "./model.ts";

/** What a mapper or reducer returns for one record or key. */
export type Pairs = Iterable<unknown> | undefined;

/** A mapper or reducer, ready to call: `each` for every record or key, then `finish` once. */
export interface StepFunctions {
  each: (...items: unknown[]) => Pairs;
  finish: () => Pairs;
}

/** Prepares a mapper or reducer for calling. If it is a class, this instantiates it. */
export function start(step: AnyStep, method: "map" | "reduce"): StepFunctions {
  const isClass = Object.getOwnPropertyDescriptor(step, "prototype")?.writable === false;
  if (!isClass) return { each: synchronous(step as StepFunctions["each"]), finish: () => undefined };
  const instance = new (step as new () => Partial<Record<string, StepFunctions["each"]>>)();
  const each = instance[method];
  if (!each) throw new TypeError(`the class ${step.name} has no method ${method}`);
  return { each: synchronous(each).bind(instance), finish: () => instance.finish?.() };
}

function synchronous(each: StepFunctions["each"]): StepFunctions["each"] {
  if (!Object.prototype.toString.call(each).startsWith("[object Async")) return each;
  throw new TypeError("a mapper or reducer cannot be async");
}
