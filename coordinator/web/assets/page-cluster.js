import { count, counted, moment, percent, size, words } from "./format.js";
import { useLive } from "./live.js";
import { badge, card, empty, loaded, meter, table, tiles } from "./parts.js";
import { address, useTitle } from "./router.js";
import { html } from "./ui.js";

/** Why a worker in each state gets no tasks. A state that is not here is shown by its name alone. */
const REASONS = new Map([
  ["draining", "It leaves once nothing on it is needed."],
  ["set_aside", "It kept failing tasks."],
  ["bad_certificate", "Its certificate does not cover its host."],
]);

/** @template T @param {T[]} items @param {(item: T) => number} amount */
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** @param {WorkerStatus[]} workers @param {DepartedWorker[]} departed @param {TenantShare[]} shares */
function totals(workers, departed, shares) {
  /** @param {"used" | "capacity"} which @param {keyof Resources} what */
  const total = (which, what) => sum(workers, (worker) => worker[which][what]);
  const ready = workers.filter(({ state }) => state === "ready").length;
  const lost = departed.filter((worker) => worker.lost).length;
  return tiles([
    ["Workers", count(workers.length), `${count(ready)} ready${lost ? `, ${count(lost)} lost` : ""}`],
    ["Cores in use", count(total("used", "cores")), `of ${count(total("capacity", "cores"))}`],
    ["Memory in use", size(total("used", "memory")), `of ${size(total("capacity", "memory"))}`],
    ["Waiting for room", count(sum(shares, (share) => share.pending_containers)), "containers"],
  ]);
}

/** @param {{id: string, url: string}} worker */
const workerName = ({ id, url }) => html`<code>${id}</code><small>${url}</small>`;

/** @param {WorkerStatus} worker */
function workerState({ state, confinement }) {
  const reason = REASONS.get(state);
  const confined = confinement === "none" ? "not confined" : words(confinement).replace("landlock", "Landlock");
  return html`${badge(state)}${reason && html`<small>${reason}</small>`}
    <small class=${confinement === "none" ? "caution" : ""}>${confined}</small>`;
}

/** @param {WorkerStatus[]} workers */
function workerTable(workers) {
  /**
   * @param {keyof Resources} what
   * @param {(amount: number) => string} show
   * @returns {(worker: WorkerStatus) => Child}
   */
  const load =
    (what, show) =>
    ({ used, capacity }) =>
      html`${meter("running", used[what] / capacity[what])}
        <small>${show(used[what])} of ${show(capacity[what])}</small>`;
  return table(workers, ({ id }) => id, [
    ["Worker", "", workerName],
    ["State", "", workerState],
    ["Cores", "", load("cores", count)],
    ["Memory", "optional", load("memory", size)],
  ]);
}

/** @param {DepartedWorker[]} departed */
function departedTable(departed) {
  const latestFirst = departed.toSorted((a, b) => Date.parse(b.last_heard_at) - Date.parse(a.last_heard_at));
  return table(latestFirst, ({ id }) => id, [
    ["Worker", "", workerName],
    ["State", "", ({ lost }) => badge(lost ? "lost" : "left")],
    ["Last heard from", "", (worker) => moment(worker.last_heard_at)],
  ]);
}

/** @param {TenantShare[]} shares */
function shareTable(shares) {
  return table(shares, ({ tenant }) => tenant, [
    ["Tenant", "", ({ tenant }) => html`<a href=${address("jobs", { tenant })}>${tenant}</a>`],
    ["Share", "", ({ share }) => html`${meter("reduce", share)}<small>${percent(share)}</small>`],
    ["Weight", "number optional", ({ policy }) => policy.weight],
    ["Guaranteed", "number optional", ({ policy }) => percent(policy.guaranteed_share)],
    ["At most", "number optional", ({ policy }) => percent(policy.max_share)],
    [
      "Jobs",
      "number",
      (share) => html`${count(share.running_jobs)} running<small>${count(share.queued_jobs)} queued</small>`,
    ],
    ["Waiting", "number optional", (share) => counted(share.pending_containers, "container")],
  ]);
}

/** @param {Visit} visit */
export function ClusterPage({ api }) {
  useTitle("Cluster");
  /** @type {Live<[WorkerStatus[], DepartedWorker[], TenantShare[]]>} */
  const cluster = useLive(
    async (signal) => [
      await api.all("workers", signal),
      await api.all("workers/departed", signal),
      await api.all("shares", signal),
    ],
    null,
    () => 2000,
  );
  const none = empty("No worker is connected. Start one with ", html`<code>shufflebox worker</code>`, ".");
  const content = loaded(cluster, ([workers, departed, shares]) => [
    totals(workers, departed, shares),
    card("Tenants", shareTable(shares)),
    card("Workers", workers.length ? workerTable(workers) : none),
    departed.length > 0 && card("Departed workers", departedTable(departed)),
  ]);
  return html`<h1>Cluster</h1>${content}`;
}
