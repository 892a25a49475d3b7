/** Lowers the graph of datasets that a job writes, from its sources on. */

import type { Sizes } from "../host.ts";
import type { Job } from "../model.ts";
import type { Flow } from "./flow.ts";
import { Planner } from "./planner.ts";
import type { Step } from "./step.ts";
import type { Write } from "./write.ts";

/** An untyped dataset: the step that makes it, its parents, and the function that lowers it. */
export interface Node {
  readonly step: Step;
  readonly parents: readonly Node[];
  readonly lower: (planner: Planner, ...parents: Flow[]) => Flow;
}

/** The stages that write these datasets, given what is known of sizes. */
export function plan(writes: readonly Write[], askSizes: () => Sizes): Job {
  const [planner, roots] = [new Planner(askSizes), writes.map((write) => write.node)];
  const order = parentsFirst(roots);
  const uses = new Map<Node, number>();
  for (const node of [...roots, ...order.flatMap((it) => it.parents)])
    uses.set(node, (uses.get(node) ?? 0) + 1);
  const flows = new Map<Node, Flow>();
  const flowOf = (node: Node) => flows.get(node) as Flow;
  for (const node of order) {
    planner.enter(node.step);
    const flow = node.lower(planner, ...node.parents.map(flowOf));
    // A dataset that several steps use is computed once, by a stage that they all read. An input is just read again.
    flows.set(node, uses.get(node) !== 1 && node.parents.length ? planner.materialize(flow) : flow);
  }
  for (const write of writes) {
    if (planner.outputs.has(write.to)) {
      throw new TypeError(`${write.step}: another dataset is written to the same output: name one with "to"`);
    }
    planner.enter(write.step);
    planner.outputs.set(write.to, write.output);
    planner.end(flowOf(write.node), () => write.start()).output = write.to;
  }
  return planner.finish();
}

/**
 * The roots and all their ancestors once each, in topological order. It does not recurse, since a loop can make a chain
 * very long.
 */
function parentsFirst(roots: readonly Node[]): Node[] {
  const [order, seen] = [[] as Node[], new Set<Node>()];
  const unready = (nodes: readonly Node[]) => nodes.toReversed().map((node) => ({ node, isReady: false }));
  const stack = unready(roots);
  for (let next; (next = stack.pop());) {
    const { node, isReady } = next;
    if (isReady) {
      order.push(node);
    } else if (!seen.has(node)) {
      seen.add(node);
      stack.push({ node, isReady: true }, ...unready(node.parents));
    }
  }
  return order;
}
