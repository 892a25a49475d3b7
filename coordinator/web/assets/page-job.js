import { call, json, statuses } from "./api.js";
import { badge, fill, h, keepDrawing, reporting } from "./dom.js";
import { moment } from "./format.js";
import { partitionCard, timelineCard } from "./job-charts.js";
import { logCard } from "./job-logs.js";
import { outputCard } from "./job-output.js";
import { counterCard, failureCard, figures, notices, stageCard } from "./job-status.js";

/** @param {JobStatus} job @param {Element} errors */
function heading(job, errors) {
  const cancel = async () => confirm("Cancel this job?") && call(`jobs/${job.id}/cancel`, { method: "POST" });
  const title = h("div", "row", h("h1", "", job.name || "Unnamed job"), badge(job.state));
  const about = h("p", "faint", `${job.id} · ${job.tenant} · submitted ${moment(job.submitted_at)}`);
  const button =
    !job.finished_at && h("button", { className: "danger", onclick: reporting(errors, cancel) }, "Cancel job");
  return h("div", "row spread", h("div", "", title, about), button);
}

/** @param {Visit} visit The argument is the job's id. */
export async function jobPage({ argument, signal }) {
  /** @type {JobStatus} */
  let job = await json(`jobs/${encodeURIComponent(argument)}`, { signal });
  const [top, errors, failure, summary, stages, timeline, counters, partitions, output, logs] = Array.from(
    { length: 10 },
    () => h("div", "stack"),
  );

  function drawStatus() {
    fill(top, heading(job, errors), notices(job));
    fill(failure, job.failure && failureCard(job.id, job.failure));
    fill(summary, figures(job));
    fill(stages, stageCard(job));
    fill(counters, counterCard(job.counters));
  }

  async function drawCharts() {
    const last = Boolean(job.finished_at);
    /** @type {Charts} */
    const data = await json(`jobs/${job.id}/charts`, { signal });
    // The job ended meanwhile, and a later answer may have been drawn already.
    if (last !== Boolean(job.finished_at)) return;
    fill(timeline, timelineCard(data));
    fill(partitions, partitionCard(data.partitions));
    return last ? "done" : undefined;
  }

  async function follow() {
    for await (job of statuses(job.id, signal)) drawStatus();
    if (!job.finished_at) return;
    if (job.state === "succeeded" && job.output) output.replaceChildren(outputCard(job, signal));
    logs.replaceChildren(logCard(job.id, signal));
    return drawCharts();
  }

  // Each poll clears its own errors, and must leave those of the button.
  const chartErrors = h("div", "stack");
  drawStatus();
  keepDrawing(errors, signal, follow);
  if (!job.finished_at) {
    logs.append(logCard(job.id, signal));
    keepDrawing(chartErrors, signal, drawCharts);
  }
  return [
    top,
    errors,
    chartErrors,
    failure,
    summary,
    h("div", "columns", h("div", "stack", stages, timeline), counters),
    partitions,
    output,
    logs,
  ];
}
