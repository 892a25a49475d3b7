// The coordinator bounds what these draw, however many tasks a job has.

import { card, h, sized } from "./dom.js";
import { count, counted, duration, size } from "./format.js";

/** Winning and running attempts show their phase, and the others their fate. @param {Stretch} stretch */
function tone({ task, state }) {
  return state === "won" || state === "running" ? task.split("-")[1] : state;
}

/** @param {Stretch} stretch @param {number} seconds */
function bar(stretch, seconds) {
  const { task, attempts, state, from, to } = stretch;
  const title = `${task}${attempts > 1 ? ` and ${count(attempts - 1)} more` : ""}: ${state}, ${duration(to - from)}`;
  const className = `${tone(stretch)} ${state}`;
  return sized(h("div", { className, title }), { left: from / seconds, width: (to - from) / seconds });
}

/** @param {Charts} charts */
export function timelineCard({ seconds, workers, workers_left_out: leftOut }) {
  const rows = workers.map(({ worker, lanes }) => [
    h("code", { className: "faint", title: worker }, worker.slice("worker-".length).slice(0, 6)),
    h(
      "div",
      "lanes",
      lanes.map((lane) =>
        h(
          "div",
          "lane",
          lane.map((stretch) => bar(stretch, seconds)),
        ),
      ),
    ),
  ]);
  const axis = h(
    "div",
    "axis",
    h("small", "", "0"),
    [0.5, 1].map((part) => h("small", "", duration(part * seconds))),
  );
  const tones = new Set(workers.flatMap(({ lanes }) => lanes.flat().map(tone)));
  const legend = [...tones].sort().map((name) => h("span", `key ${name}`, name));
  const rest = leftOut > 0 && h("small", "", `and ${counted(leftOut, "more worker")}`);
  return rows.length > 0 && card("Attempts by worker", h("div", "timeline", rows, axis), h("div", "row", legend, rest));
}

/** @param {PartitionSizes} sizes */
function partitionChart({ stage, median, largest, bars }) {
  const columns = bars.map(({ partition, bytes }) => {
    const className = bytes > 2 * median ? "warning" : "reduce";
    return sized(h("div", { className, title: `partition ${partition}: ${size(bytes)}` }), {
      height: bytes / (largest || 1),
    });
  });
  const skew = median > 0 && ` (${(largest / median).toFixed(1)} times the median)`;
  const caption = h("small", "", `Stage ${stage} · median ${size(median)} · largest ${size(largest)}`, skew);
  return h("div", "stack stage", h("div", "bars", columns), caption);
}

/** @param {PartitionSizes[]} stages */
export function partitionCard(stages) {
  return stages.length > 0 && card("Partition sizes", h("div", "fields", stages.map(partitionChart)));
}
