// The first rows of a file, in any format and compression. The coordinator reads them as `shufflebox head` does.

import { counted } from "./format.js";
import { useLive } from "./live.js";
import { loaded } from "./parts.js";
import { html } from "./ui.js";

const ROWS = 50;
const NUMERIC_TYPE = /^(int|float|decimal)/;

/** @param {string} name @param {PreviewRows} preview */
function rowTable(name, { format, columns, rows, has_more: hasMore }) {
  if (rows.length === 0) return html`<p class="faint">${name} has no records.</p>`;
  const classes = columns.map(({ type }) => (NUMERIC_TYPE.test(type) ? "number" : ""));
  const head = columns.map(
    (column, at) => html`<th class=${classes[at]}>${column.name}<small>${column.type}</small></th>`,
  );
  /** @param {string | null} text @param {number} at */
  const cell = (text, at) => html`<td class=${classes[at]}>${text ?? html`<i class="faint">null</i>`}</td>`;
  return html`<div class="stack stage">
    <small>${name} · ${format} · ${hasMore && "the first "}${counted(rows.length, "row")}</small>
    <div class="preview" tabindex="0" role="region" aria-label="Rows of ${name}">
      <table><thead><tr>${head}</tr></thead><tbody>${rows.map((row) => html`<tr>${row.map(cell)}</tr>`)}</tbody></table>
    </div>
  </div>`;
}

/** @param {{api: Api, tenant: string, file: StoredFile}} props */
export function Preview({ api, tenant, file }) {
  const query = { path: file.path, tenant, rows: String(ROWS) };
  /**
   * The name travels with the rows, so that stale ones never show under another file's.
   * @type {Live<[string, PreviewRows]>}
   */
  const preview = useLive(
    async (signal) => [file.name, await api.json("preview", { query, signal })],
    [query, file.version],
  );
  return loaded(preview, ([name, rows]) => rowTable(name, rows));
}
