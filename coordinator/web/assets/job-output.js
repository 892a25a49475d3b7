// A job's output. The coordinator says which files in the folder are still this job's.

import { count, size } from "./format.js";
import { useAction, useLive } from "./live.js";
import { card, cursor, linkButton, loaded, notice, pager, problem, table } from "./parts.js";
import { Preview } from "./preview.js";
import { address } from "./router.js";
import { h, html } from "./ui.js";

/** @param {OutputListing} listing */
function stateNotice({ state, later_job: later }) {
  const other = later && html`<a href="#/job/${later}">${later}</a>`;
  if (state === "whole")
    return other && notice("queued", "Shared", "The folder also holds other jobs' files, lastly from ", other, ".");
  if (state === "replaced") return notice("warning", "Replaced", "The folder now holds the output of ", other, ".");
  if (state === "removed")
    return notice("warning", "Removed", "The folder no longer holds this job's output, or has lost its _SUCCESS.");
  const since = other && [" The last job to write to the folder was ", other, "."];
  return notice("warning", "Incomplete", "Some of this job's files have been removed, changed or replaced.", since);
}

/** @param {{api: Api, route: Route, job: JobStatus}} props */
export function OutputCard({ api, route, job }) {
  const [action, query] = [useAction(), { after: cursor(route, "files_after"), limit: "10" }];
  /** @type {Live<OutputListing>} */
  const listing = useLive(
    (signal) => api.json(`jobs/${job.id}/output`, { query, signal }),
    query,
    () => 10_000,
  );
  /** @param {OutputFile} file */
  const download = (file) =>
    action.run(`Downloading ${file.name}`, () => api.download(file, job.tenant).finally(listing.refresh));

  /** @param {OutputListing} output */
  function files({ items, first_with_records: first }) {
    const shown = items.find(({ name }) => name === route.get("file")) ?? first;
    const list = table(items, ({ name }) => name, [
      [
        "File",
        "",
        (file) =>
          html`<a href=${route.with({ file: file.name })} aria-current=${file.name === shown?.name}>${file.name}</a>`,
      ],
      ["Records", "number", (file) => count(file.records)],
      ["Size", "number optional", (file) => size(file.size)],
      ["", "number", (file) => linkButton("Download", () => download(file), `Download ${file.name}`)],
    ]);
    return [
      shown ? h(Preview, { api, tenant: job.tenant, file: shown }) : html`<p class="faint">There are no records.</p>`,
      items.length > 0 && html`<div class="dense files">${list}</div>`,
    ];
  }

  const folder = address("files", { path: job.output, tenant: job.tenant });
  return card(
    "Output",
    html`<p class="faint">In <a href=${folder}>${job.output}</a></p>`,
    loaded(listing, (output) => [stateNotice(output), ["whole", "partial"].includes(output.state) && files(output)]),
    problem(action.failure),
    pager(route, "files_after", listing),
  );
}
