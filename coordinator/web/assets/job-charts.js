// The coordinator bounds what these draw, however many tasks a job has. What matters in a chart is also said in text.

import { count, counted, duration, percent, shortWorker, size } from "./format.js";
import { logLink } from "./job-logs.js";
import { card, cssPercent, table } from "./parts.js";
import { html } from "./ui.js";

/** Winning and running attempts show their phase, and the others their fate. @param {Stretch} stretch */
function tone({ task, state }) {
  return state === "won" || state === "running" ? task.split("-")[1] : state;
}

/** @param {Stretch} stretch @param {number} seconds */
function bar(stretch, seconds) {
  const { task, attempts, state, from, to } = stretch;
  const title = `${task}${attempts > 1 ? ` and ${count(attempts - 1)} more` : ""}: ${state}, ${duration(to - from)}`;
  const style = { left: cssPercent(from / seconds), width: cssPercent((to - from) / seconds) };
  return html`<div class="${tone(stretch)} ${state}" title=${title} style=${style} />`;
}

/** @param {Charts} charts */
export function timelineCard({ seconds, workers, workers_left_out: leftOut }) {
  /** @param {Stretch[]} stretches */
  const lane = (stretches) => html`<div class="lane">${stretches.map((stretch) => bar(stretch, seconds))}</div>`;
  const rows = workers.map(
    ({ worker, lanes }) =>
      html`<code class="faint" title=${worker}>${shortWorker(worker)}</code>
        <div class="lanes">${lanes.map(lane)}</div>`,
  );
  const axis = ["0", duration(seconds / 2), duration(seconds)].map((time) => html`<small>${time}</small>`);
  const tones = new Set(workers.flatMap(({ lanes }) => lanes.flat().map(tone)));
  const legend = [...tones].sort().map((name) => html`<span class="key ${name}">${name}</span>`);
  const content = html`
    <div class="timeline">${rows}<div class="axis">${axis}</div></div>
    <div class="row">${legend}${leftOut > 0 && html`<small>and ${counted(leftOut, "more worker")}</small>`}</div>`;
  return rows.length > 0 && card("Attempts by worker", content);
}

/** @param {SlowTask[]} slowest @param {Route} route */
export function slowestCard(slowest, route) {
  const list = table(slowest, ({ task }) => task, [
    ["Task", "", ({ task }) => logLink(route, task)],
    ["Worker", "optional", ({ worker }) => html`<code>${shortWorker(worker)}</code>`],
    ["Read", "number", (slow) => (slow.state === "running" ? "still running" : size(slow.input_bytes))],
    ["Time", "number", (slow) => duration(slow.seconds)],
    ["Median", "number", (slow) => duration(slow.median_seconds)],
  ]);
  const caption = html`<small>The slowest of each stage's maps and of its reducers, beside their median.</small>`;
  return slowest.length > 0 && card("Slowest tasks", html`<div class="dense">${list}</div>`, caption);
}

/** @param {PartitionSizes} sizes */
function comparison({ finished, total, median, largest }) {
  if (finished === 1) return "";
  if (median > 0) return `, ${(largest / median).toFixed(1)} times the median of ${size(median)}`;
  return `, which is ${percent(largest / total)} of the shuffle. At least half of the reducers read nothing`;
}

/** @param {PartitionSizes} sizes @param {Route} route */
function partitionChart(sizes, route) {
  const { stage, reducers, finished, median, largest, bars } = sizes;
  const columns = bars.map(({ partition, bytes }) => {
    const [title, height] = [`partition ${partition}: ${size(bytes)}`, cssPercent(bytes / largest)];
    return html`<div class=${bytes > 2 * median ? "warning" : "reduce"} title=${title} style=${{ height }} />`;
  });
  const counts =
    finished < reducers ? `${count(finished)} of ${count(reducers)} reducers finished` : counted(reducers, "reducer");
  const hottest = html`${logLink(route, sizes.largest_task)} read ${size(largest)}${comparison(sizes)}`;
  return html`<div class="stack stage" key=${stage}>
    <div class="bars">${columns}</div>
    <small>Stage ${stage} · ${counts} · ${hottest}</small>
  </div>`;
}

/** @param {PartitionSizes[]} stages @param {Route} route */
export function partitionCard(stages, route) {
  const charts = stages.map((sizes) => partitionChart(sizes, route));
  return charts.length > 0 && card("Partition sizes", html`<div class="fields">${charts}</div>`);
}
