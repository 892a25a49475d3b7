/** Gives mappers and reducers one shape, whether they are generators, plain functions or classes. */

import type { AnyStep } from "./model.ts";

export type Pairs = Iterable<unknown> | undefined;

export interface Started {
  each: (...items: unknown[]) => Pairs;
  finish: () => Pairs;
}

/** Sets up a class, by making an instance of it. */
export function start(step: AnyStep, method: "map" | "reduce"): Started {
  const isClass = Object.getOwnPropertyDescriptor(step, "prototype")?.writable === false;
  if (!isClass) return { each: step as Started["each"], finish: () => undefined };
  const instance = new (step as new () => Partial<Record<string, Started["each"]>>)();
  const each = instance[method];
  if (!each) throw new TypeError(`the class ${step.name} has no method ${method}`);
  return { each: each.bind(instance), finish: () => instance.finish?.() };
}
