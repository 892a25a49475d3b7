import { json } from "./api.js";
import { badge, empty, fill, h, keepDrawing, meter, reporting, table } from "./dom.js";
import { elapsed, moment, size } from "./format.js";

const STATES = ["", "queued", "running", "succeeded", "failed", "cancelled"];

/** Each stage counts the same, and so do a stage's maps and its reducers. @param {JobStatus} job */
function progress({ stages }) {
  const parts = stages.map(({ phases, reducers }) => {
    const working = phases.filter(({ phase }) => phase === "map" || phase === "reduce");
    return working.reduce((sum, phase) => sum + phase.progress, 0) / (reducers ? 2 : 1);
  });
  return parts.reduce((sum, part) => sum + part, 0) / stages.length;
}

/** @param {JobStatus[]} jobs @param {boolean} admin */
function jobTable(jobs, admin) {
  /** @param {JobStatus} job */
  const title = (job) => [
    h("a", { href: `#/job/${job.id}` }, job.name || "Unnamed job"),
    h("small", "", admin && `${job.tenant} · `, job.id),
  ];
  return table(jobs, [
    ["Job", "", title],
    ["State", "", (job) => badge(job.state)],
    ["Progress", "optional", (job) => meter(job.state, job.state === "succeeded" ? 1 : progress(job))],
    ["Input", "number optional", (job) => size(job.counters.input_bytes)],
    ["Submitted", "number optional", (job) => moment(job.submitted_at)],
    ["Time", "number", elapsed],
  ]);
}

/** @param {Visit} visit The argument is the state to show. */
export function jobsPage({ account, argument, signal }) {
  const [list, errors] = [h("div", "card stack"), h("div", "stack")];
  /** The cursors of the pages up to the one that is shown. @type {(string | null)[]} */
  const trail = [null];
  /** @param {string} title @param {() => unknown} move */
  const turn = (title, move) => h("button", { onclick: reporting(errors, () => (move(), draw())) }, title);
  /** @type {string | null} */
  let next = null;

  async function draw() {
    const query = { state: argument || null, after: trail[trail.length - 1], limit: "50" };
    /** @type {Page<JobStatus>} */
    const page = await json("jobs", { query, signal });
    next = page.next;
    const turns = [trail.length > 1 && turn("Newer", () => trail.pop()), next && turn("Older", () => trail.push(next))];
    const jobs = page.items.length ? jobTable(page.items, account.admin) : empty(`No ${argument} jobs.`);
    fill(list, jobs, turns.some(Boolean) && h("div", "row", turns));
  }

  keepDrawing(errors, signal, draw);
  const tabs = STATES.map((state) =>
    h("a", { href: `#/jobs/${state}`, ariaCurrent: String(state === argument) }, state || "all"),
  );
  return [
    h(
      "div",
      "row spread",
      h("h1", "", "Jobs"),
      h("a", { className: "button primary", href: "#/submit" }, "Submit a job"),
    ),
    h("div", "tabs", tabs),
    errors,
    list,
  ];
}
