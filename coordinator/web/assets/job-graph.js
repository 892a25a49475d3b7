// A picture of how a job's stages are connected.

import { h } from "./dom.js";

const [COLUMN, ROW, RADIUS] = [84, 44, 15];
/** More would be a tangle. Each stage's own line still says what it reads. */
const MOST_STAGES = 60;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Puts each stage one column after the last that it depends on. @param {StageStatus[]} stages */
function layOut(stages) {
  /** @type {{ column: number, x: number, y: number }[]} */
  const places = [];
  for (const { reads, broadcasts } of stages) {
    const column = Math.max(-1, ...[...reads, ...broadcasts].map((index) => places[index].column)) + 1;
    const row = places.filter((place) => place.column === column).length;
    places.push({ column, x: (column + 0.5) * COLUMN, y: (row + 0.5) * ROW });
  }
  return places;
}

/** @param {StageStatus} stage */
function tone({ phases }) {
  if (phases.length === 0) return "queued";
  return phases.every(({ done, tasks }) => done === tasks) ? "succeeded" : "running";
}

/** Nothing for a plain chain, which the list of stages shows as well. @param {StageStatus[]} stages */
export function graph(stages) {
  const follows = (/** @type {StageStatus} */ { reads, broadcasts }, /** @type {number} */ index) =>
    broadcasts.length === 0 && reads.join() === (index ? String(index - 1) : "");
  if (stages.every(follows) || stages.length > MOST_STAGES) return null;

  const places = layOut(stages);
  /** @param {number} from @param {number} to @param {string} kind */
  const edge = (from, to, kind) => {
    const [start, end] = [places[from], places[to]];
    // An edge that passes a column dips between its rows.
    const dip = end.column - start.column > 1 ? ROW * 0.7 : 0;
    const bends = `${start.x + COLUMN / 2} ${start.y + dip} ${end.x - COLUMN / 2} ${end.y + dip}`;
    return svg("path", { class: kind, d: `M${start.x + RADIUS} ${start.y} C${bends} ${end.x - RADIUS} ${end.y}` });
  };
  const edges = stages.flatMap(({ reads, broadcasts }, to) => [
    ...reads.map((from) => edge(from, to, "records")),
    ...broadcasts.map((from) => edge(from, to, "broadcast")),
  ]);
  const nodes = stages.map((stage, index) =>
    svg(
      "g",
      { class: tone(stage), transform: `translate(${places[index].x} ${places[index].y})` },
      svg("title", {}, stage.name ?? `Stage ${index}`),
      svg("circle", { r: RADIUS }),
      svg("text", {}, String(index)),
    ),
  );
  const width = Math.max(...places.map(({ x }) => x)) + COLUMN / 2;
  const height = Math.max(...places.map(({ y }) => y)) + ROW * 0.7;
  const label = "The stages, from left to right. A dashed line is a broadcast.";
  const picture = svg("svg", { class: "graph", width, height, role: "img", "aria-label": label }, ...edges, ...nodes);
  return h("div", "scroll", picture, h("p", "", h("small", "", label)));
}
