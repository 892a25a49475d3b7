import { counted, moment } from "./format.js";
import { partitionCard, slowestCard, timelineCard } from "./job-charts.js";
import { LogCard } from "./job-logs.js";
import { OutputCard } from "./job-output.js";
import { counterCard, failureCard, figures, notices, shownState, stageCard } from "./job-status.js";
import { useAction, useLive } from "./live.js";
import { badge, loaded, notice, problem } from "./parts.js";
import { address, useTitle } from "./router.js";
import { h, html, useState } from "./ui.js";

/** @param {Visit & {job: JobStatus}} props */
function Heading({ api, account, job }) {
  const [action, [isCancelling, setCancelling]] = [useAction(), useState(false)];
  async function cancel() {
    await api.call(`jobs/${job.id}/cancel`, { method: "POST" });
    setCancelling(true);
  }
  const onClick = () => confirm("Cancel this job?") && action.run(`Cancelling ${job.id}`, cancel);
  const isBusy = action.isBusy || isCancelling;
  // The admin submits as its own tenant, which has neither the components nor the files of another's job.
  const isOwn = job.tenant === account.tenant.name;
  const again = html`<a class="button" id="again" href=${address("submit", { from: job.id })}>Edit and run again</a>`;
  const cancelButton = html`<button class="danger" disabled=${isBusy} onClick=${onClick}>
    ${isBusy ? "Cancelling…" : "Cancel job"}
  </button>`;
  return html`
    <div class="row spread">
      <div>
        <div class="row"><h1>${job.name || "Unnamed job"}</h1>${badge(shownState(job))}</div>
        <p class="faint">${job.id} · ${job.tenant} · submitted ${moment(job.submitted_at)}</p>
      </div>
      <div class="row">${isOwn && again}${!job.finished_at && cancelButton}</div>
    </div>
    ${job.state !== "cancelled" && problem(action.failure)}`;
}

/** @param {Visit & {job: JobStatus}} props */
function Job(props) {
  const { api, route, job } = props;
  const isFinished = Boolean(job.finished_at);
  /** @type {Live<Charts>} */
  const { data: charts, error } = useLive(
    (signal) => api.json(`jobs/${job.id}/charts`, { signal }),
    isFinished,
    () => (isFinished ? null : 2000),
  );
  /** @type {Live<JobSpec>} */
  const { data: spec } = useLive((signal) => api.json(`jobs/${job.id}/spec`, { signal }), null);
  const trial =
    spec?.first &&
    notice("warning trial", "Trial", `The job reads at most ${counted(spec.first, "record")} of each input.`);
  const timeline = charts && [timelineCard(charts), slowestCard(charts.slowest, route)];
  const details = job.plan_only
    ? stageCard(job)
    : html`${figures(job)}
        ${job.state === "succeeded" && h(OutputCard, { api, route, job })}
        <div class="columns"><div class="stack">${stageCard(job)}${timeline}</div>${counterCard(job)}</div>
        ${charts && partitionCard(charts.partitions, route)}`;
  return html`
    ${h(Heading, props)} ${problem(error?.message)}
    <div class="stack">${trial}${notices(job)}</div>
    ${job.failure && failureCard(job.id, job.failure, route)}
    <div class="stack">${details}</div>
    ${h(LogCard, { api, route, job })}`;
}

/** @param {Visit} visit The route's argument is the job's id. */
export function JobPage(visit) {
  const id = visit.route.argument;
  /** @type {Live<JobStatus>} */
  const status = useLive(
    (signal) => visit.api.json(`jobs/${encodeURIComponent(id || "none")}`, { signal }),
    id,
    (job) => (job.finished_at ? null : 750),
  );
  useTitle(status.data ? `${status.data.name || id} · ${shownState(status.data)}` : id);
  return loaded(status, (job) => h(Job, { ...visit, job }));
}
