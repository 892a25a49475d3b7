import { useLive } from "./live.js";
import { card, cursor, loaded, pager } from "./parts.js";
import { router } from "./router.js";
import { h, html, useLayoutEffect, useState } from "./ui.js";

/** A link that shows one task's log. @param {Route} route @param {string} task */
export function logLink(route, task, title = task) {
  // Focus scrolls the card into view, and takes the keyboard there. It waits, so that Back returns to the link.
  const onClick = () => setTimeout(() => document.getElementById("logs")?.focus());
  return html`<a href=${route.with({ task, logs_after: null })} onClick=${onClick}>${title}</a>`;
}

/** @param {{route: Route}} props */
function TaskFilter({ route }) {
  const task = route.get("task");
  const [typed, setTyped] = useState(task);
  useLayoutEffect(() => setTyped(task), [task]);
  /** @param {Event} event */
  function onSubmit(event) {
    event.preventDefault();
    router.go(route.with({ task: typed.trim(), logs_after: null }));
  }
  const onInput = (/** @type {EventOn<HTMLInputElement>} */ event) => setTyped(event.currentTarget.value);
  return html`<form class="filters" onSubmit=${onSubmit}>
    <input name="task" aria-label="Task" placeholder="A task, such as s0-map-0" value=${typed} onInput=${onInput} />
    <button>Show</button>
    ${task && html`<a href=${route.with({ task: null, logs_after: null })}>All tasks</a>`}
  </form>`;
}

/** @param {{api: Api, route: Route, job: JobStatus}} props */
export function LogCard({ api, route, job }) {
  const query = { task: route.get("task"), after: cursor(route, "logs_after"), limit: "10" };
  const isFinished = Boolean(job.finished_at);
  /** @type {Live<Page<AttemptLog>>} */
  const page = useLive(
    (signal) => api.json(`jobs/${job.id}/logs`, { query, signal }),
    [query, isFinished],
    () => (isFinished ? null : 2000),
  );
  /** @param {AttemptLog} log */
  const block = ({ task, attempt, text }) =>
    html`<div key=${attempt}><small>${task}, attempt ${attempt}</small><pre tabindex="0">${text}</pre></div>`;
  const nothing = query.task ? `${query.task} logged nothing.` : "No task logged anything.";
  const notYet = "No logs yet. An attempt's log appears when it ends.";
  const none = html`<p class="faint">${isFinished ? nothing : notYet}</p>`;
  const logs = loaded(page, ({ items }) => (items.length ? items.map(block) : !page.isStale && none));
  return card("Logs", h(TaskFilter, { route }), logs, pager(route, "logs_after", page));
}
