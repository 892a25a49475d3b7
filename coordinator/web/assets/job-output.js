import { call, json } from "./api.js";
import { card, fill, h, reporting, table } from "./dom.js";
import { size } from "./format.js";

const PREVIEW_BYTES = 16 * 1024;

/** @param {JobStatus} job @param {FileEntry} file @param {RequestInit} [init] */
const read = (job, file, init) => call("files/content", { query: { path: file.path, tenant: job.tenant }, ...init });

/** @param {JobStatus} job @param {FileEntry} file */
async function preview(job, file) {
  const start = file.size
    ? await (await read(job, file, { headers: { Range: `bytes=0-${PREVIEW_BYTES - 1}` } })).text()
    : "";
  const text = start.includes("\0") ? "This file is not text. Download it to read it." : start || "This file is empty.";
  const title = file.size > PREVIEW_BYTES ? `The first ${size(PREVIEW_BYTES)} of ${file.name}` : file.name;
  return h("div", "", h("small", "", title), h("pre", "", text));
}

/** A plain link could not send the token. @param {JobStatus} job @param {FileEntry} file */
async function download(job, file) {
  const href = URL.createObjectURL(await (await read(job, file)).blob());
  h("a", { href, download: file.name }).click();
  URL.revokeObjectURL(href);
}

/** @param {JobStatus} job @param {AbortSignal} signal */
export function outputCard(job, signal) {
  const [list, shown, errors] = [h("div", "dense"), h("div", ""), h("div", "stack")];
  const more = h("button", { hidden: true }, "More");
  /** @type {FileEntry[]} */
  const files = [];
  /** @param {string} title @param {() => Promise<unknown>} action */
  const link = (title, action) => h("button", { className: "link", onclick: reporting(errors, action) }, title);
  /** @param {FileEntry} file */
  const show = async (file) => fill(shown, await preview(job, file));

  /** @param {string | null} after */
  async function load(after) {
    const query = { path: job.output, tenant: job.tenant, recursive: "true", after, limit: "10" };
    /** @type {Page<FileEntry>} */
    const page = await json("files", { query, signal });
    files.push(...page.items);
    fill(
      list,
      table(files, [
        [job.output, "", (file) => link(file.name, () => show(file))],
        ["", "number", (file) => size(file.size)],
        ["", "number", (file) => link("Download", () => download(job, file))],
      ]),
    );
    more.hidden = !page.next;
    more.onclick = reporting(errors, () => load(page.next));
    const first = files.find((file) => file.size > 0 && !file.name.startsWith("_"));
    if (first && !after) await show(first);
  }

  reporting(errors, () => load(null))();
  return card("Output", errors, h("div", "columns", shown, h("div", "stack", list, more)));
}
