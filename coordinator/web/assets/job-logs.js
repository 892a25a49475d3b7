import { json } from "./api.js";
import { card, fill, h, reporting } from "./dom.js";

/** @param {string} job @param {AbortSignal} signal */
export function logCard(job, signal) {
  const [list, errors] = [h("div", "stack"), h("div", "stack")];
  const task = h("input", { placeholder: "A task, such as s0-map-0", ariaLabel: "Task" });
  const more = h("button", { hidden: true }, "More");

  /** @param {string | null} after */
  async function load(after) {
    /** @type {Page<AttemptLog>} */
    const page = await json(`jobs/${job}/logs`, {
      query: { after, task: task.value.trim() || null, limit: "10" },
      signal,
    });
    const logs = page.items.map((log) =>
      h("div", "", h("small", "", `${log.task}, attempt ${log.attempt}`), h("pre", "", log.text)),
    );
    if (after) list.append(...logs);
    else fill(list, logs.length ? logs : h("p", "faint", "No finished attempt has logged anything."));
    more.hidden = !page.next;
    more.onclick = reporting(errors, () => load(page.next));
  }

  const onsubmit = reporting(errors, () => load(null));
  onsubmit();
  const filter = h("form", { className: "row", onsubmit }, h("div", "", task), h("button", "", "Show"), more);
  return card("Logs", list, errors, filter);
}
