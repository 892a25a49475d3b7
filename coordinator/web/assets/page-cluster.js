import { all } from "./api.js";
import { badge, card, empty, fill, h, keepDrawing, meter, table, tiles } from "./dom.js";
import { count, counted, percent, size } from "./format.js";

/** @template T @param {T[]} items @param {(item: T) => number} amount */
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** @param {WorkerStatus[]} workers @param {TenantShare[]} shares */
function totals(workers, shares) {
  /** @param {"used" | "capacity"} which @param {keyof Resources} what */
  const total = (which, what) => sum(workers, (worker) => worker[which][what]);
  return tiles([
    ["Workers", count(workers.length), `${count(workers.filter(({ state }) => state === "ready").length)} ready`],
    ["Cores in use", count(total("used", "cores")), `of ${count(total("capacity", "cores"))}`],
    ["Memory in use", size(total("used", "memory")), `of ${size(total("capacity", "memory"))}`],
    ["Waiting for room", count(sum(shares, (share) => share.pending_containers)), "containers"],
  ]);
}

/** @param {WorkerStatus[]} workers */
function workerTable(workers) {
  /** @param {keyof Resources} what @param {(amount: number) => string} show @returns {(worker: WorkerStatus) => Child} */
  const load =
    (what, show) =>
    ({ used, capacity }) => [
      meter("running", used[what] / capacity[what]),
      h("small", "", `${show(used[what])} of ${show(capacity[what])}`),
    ];
  return table(workers, [
    ["Worker", "", (worker) => [h("code", "", worker.id), h("small", "", worker.url)]],
    ["State", "", (worker) => badge(worker.state)],
    ["Cores", "", load("cores", count)],
    ["Memory", "optional", load("memory", size)],
  ]);
}

/** @param {TenantShare[]} shares */
function shareTable(shares) {
  return table(shares, [
    ["Tenant", "", ({ tenant }) => h("b", "", tenant)],
    ["Share", "", ({ share }) => [meter("reduce", share), h("small", "", percent(share))]],
    ["Weight", "number optional", ({ policy }) => String(policy.weight)],
    ["Guaranteed", "number optional", ({ policy }) => percent(policy.guaranteed_share)],
    ["At most", "number optional", ({ policy }) => percent(policy.max_share)],
    [
      "Jobs",
      "number",
      (share) => [`${count(share.running_jobs)} running`, h("small", "", `${count(share.queued_jobs)} queued`)],
    ],
    ["Waiting", "number optional", (share) => counted(share.pending_containers, "container")],
  ]);
}

/** @param {Visit} visit */
export function clusterPage({ signal }) {
  const [content, errors] = [h("div", "stack"), h("div", "stack")];
  keepDrawing(errors, signal, async () => {
    /** @type {[WorkerStatus[], TenantShare[]]} */
    const [workers, shares] = await Promise.all([all("workers", signal), all("shares", signal)]);
    const listed = workers.length
      ? workerTable(workers)
      : empty("No worker has joined. Start one with shufflebox worker.");
    fill(content, totals(workers, shares), card("Tenants", shareTable(shares)), card("Workers", listed));
  });
  return [h("h1", "", "Cluster"), errors, content];
}
