// A picture of how a job's stages are connected.

import { html } from "./ui.js";

const [COLUMN, ROW, RADIUS] = [84, 44, 15];
/** More would be a tangle. Each stage's own line still says what it reads. */
const MOST_STAGES = 60;

/** @typedef {{column: number, x: number, y: number}} Place */

/** Puts each stage one column after the last that it depends on. @param {StageStatus[]} stages */
function layOut(stages) {
  /** @type {Place[]} */
  const places = [];
  for (const { reads, broadcasts } of stages) {
    const column = Math.max(-1, ...[...reads, ...broadcasts].map((index) => places[index].column)) + 1;
    const row = places.filter((place) => place.column === column).length;
    places.push({ column, x: (column + 0.5) * COLUMN, y: (row + 0.5) * ROW });
  }
  return places;
}

/** A stage that is not complete has its job's state. @param {StageStatus} stage @param {JobStatus} job */
function tone({ phases }, job) {
  if (phases.length === 0 || job.plan_only) return "queued";
  return phases.every(({ done, tasks }) => done === tasks) ? "succeeded" : job.state;
}

/** @param {Place} start @param {Place} end @param {string} kind */
function edge(start, end, kind) {
  // An edge that passes a column dips between its rows.
  const dip = end.column - start.column > 1 ? ROW * 0.7 : 0;
  const bends = `${start.x + COLUMN / 2} ${start.y + dip} ${end.x - COLUMN / 2} ${end.y + dip}`;
  return html`<path class=${kind} d="M${start.x + RADIUS} ${start.y} C${bends} ${end.x - RADIUS} ${end.y}" />`;
}

/** Nothing for a plain chain, which the list of stages shows as well. @param {JobStatus} job */
export function graph(job) {
  const { stages } = job;
  const follows = (/** @type {StageStatus} */ { reads, broadcasts }, /** @type {number} */ index) =>
    broadcasts.length === 0 && reads.join() === (index ? String(index - 1) : "");
  if (stages.every(follows) || stages.length > MOST_STAGES) return null;

  const places = layOut(stages);
  const edges = stages.flatMap(({ reads, broadcasts }, to) => [
    ...reads.map((from) => edge(places[from], places[to], "records")),
    ...broadcasts.map((from) => edge(places[from], places[to], "broadcast")),
  ]);
  const nodes = stages.map(
    (stage, index) => html`<g class=${tone(stage, job)} transform="translate(${places[index].x} ${places[index].y})">
      <title>${stage.name ?? `Stage ${index}`}</title><circle r=${RADIUS} /><text>${index}</text>
    </g>`,
  );
  const width = Math.max(...places.map(({ x }) => x)) + COLUMN / 2;
  const height = Math.max(...places.map(({ y }) => y)) + ROW * 0.7;
  const label = "The stages, from left to right. A dashed line is a broadcast.";
  return html`<div class="scroll">
    <svg class="graph" width=${width} height=${height} role="img" aria-label=${label}>${edges}${nodes}</svg>
    <small>${label}</small>
  </div>`;
}
