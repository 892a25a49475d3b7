import { moment, size } from "./format.js";
import { Elapsed, shownState } from "./job-status.js";
import { useLive } from "./live.js";
import { TenantPicker, badge, cursor, empty, loaded, meter, pager, table } from "./parts.js";
import { address, router, useTitle } from "./router.js";
import { h, html } from "./ui.js";

const STATES = ["", "queued", "running", "succeeded", "failed", "cancelled"];

/** Each stage counts the same, and so do a stage's maps and its reducers. @param {JobStatus} job */
function progress({ stages, state }) {
  const parts = stages.map(({ phases, reducers }) => {
    const working = phases.filter(({ phase }) => phase === "map" || phase === "reduce");
    return working.reduce((sum, phase) => sum + phase.progress, 0) / (reducers ? 2 : 1);
  });
  return state === "succeeded" ? 1 : parts.reduce((sum, part) => sum + part, 0) / stages.length;
}

/** @param {JobStatus[]} jobs @param {boolean} admin */
function jobTable(jobs, admin) {
  /** @param {JobStatus} job */
  const title = (job) =>
    html`<a href="#/job/${job.id}">${job.name || "Unnamed job"}</a>
      <small>${admin && `${job.tenant} · `}${job.id}</small>`;
  return table(jobs, (job) => job.id, [
    ["Job", "", title],
    ["State", "", (job) => badge(shownState(job))],
    ["Progress", "optional", (job) => !job.plan_only && meter(job.state, progress(job))],
    ["Output folder", "optional path", (job) => job.output],
    ["Input", "number optional", (job) => !job.plan_only && size(job.counters.input_bytes)],
    ["Submitted", "number optional", (job) => moment(job.submitted_at)],
    ["Time", "number", (job) => h(Elapsed, { job })],
  ]);
}

/** @param {Visit} visit */
function filters({ api, account, route }) {
  const [search, tenant] = [route.get("search"), route.get("tenant")];
  const tabs = STATES.map((state) => {
    const href = address(state ? `jobs/${state}` : "jobs", { search, tenant });
    return html`<a href=${href} aria-current=${state === route.argument}>${state || "all"}</a>`;
  });
  /** A search is one step in the history, however many keys it took. @param {EventOn<HTMLInputElement>} event */
  const onInput = (event) =>
    router.go(route.with({ search: event.currentTarget.value, after: null }), { replace: search !== "" });
  const to = (/** @type {string} */ tenant) => route.with({ tenant, after: null });
  return html`<div class="row spread">
    <div class="tabs">${tabs}</div>
    <div class="filters">
      <input type="search" name="search" aria-label="Search" placeholder="Name, id or output"
        value=${search} onInput=${onInput} />
      ${account.admin && h(TenantPicker, { api, chosen: tenant, offersAll: true, to })}
    </div>
  </div>`;
}

/** @param {Visit} visit The route's argument is the state to show. */
export function JobsPage(visit) {
  const { api, account, route } = visit;
  const [state, search, tenant] = [route.argument, route.get("search").trim(), route.get("tenant")];
  const query = { state, search, tenant, after: cursor(route, "after"), limit: "50" };
  /** @type {Live<Page<JobStatus>>} */
  const page = useLive(
    (signal) => api.json("jobs", { query, signal }),
    query,
    () => 2000,
  );
  useTitle(["Jobs", state, tenant, search && `“${search}”`].filter(Boolean).join(" · "));
  const none = ["No", query.after && "older", state, "jobs", search && `match “${search}”`].filter(Boolean);
  return html`
    <div class="row spread"><h1>Jobs</h1><a class="button primary" href="#/submit">Submit a job</a></div>
    ${filters(visit)}
    <div class="card stack">
      ${loaded(page, ({ items }) => (items.length ? jobTable(items, account.admin) : empty(`${none.join(" ")}.`)))}
      ${pager(route, "after", page, ["Newer", "Older"])}
    </div>`;
}
