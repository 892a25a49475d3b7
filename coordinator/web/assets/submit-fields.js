// The form's controls. Each reads from the draft and writes to it, so the page holds nothing that could be lost.

import { size } from "./format.js";
import { card, linkButton } from "./parts.js";
import { newParameter, newSource } from "./submit-draft.js";
import { html } from "./ui.js";
import { LABELS } from "./wording.js";

const MAX_ROWS = 14;

/** @param {SubmitForm} form @param {string} name */
const named = (form, name) => ({ name, "aria-invalid": form.error?.field === name });

/** @param {Child[]} fields */
const grid = (...fields) => html`<div class="fields">${fields}</div>`;

/** @param {string} title @param {Child} control @param {string} [hint] */
const field = (title, control, hint) => html`<label>${title}${control}${hint && html`<small>${hint}</small>`}</label>`;

/**
 * A text box for `holder[key]`. With `rows` it takes several lines, and grows to show them.
 * @template {string} Key
 * @param {SubmitForm} form @param {string} name @param {Record<NoInfer<Key>, string>} holder @param {Key} key
 * @param {{rows?: number, placeholder?: string, inputmode?: string}} attributes
 */
function text(form, name, holder, key, attributes = {}) {
  const onInput = (/** @type {EventOn<HTMLInputElement>} */ event) =>
    form.edit(() => (holder[key] = event.currentTarget.value));
  const verbatim = { autocomplete: "off", autocapitalize: "off", spellcheck: false };
  const tag = attributes.rows ? "textarea" : "input";
  const rows = attributes.rows && Math.max(attributes.rows, Math.min(MAX_ROWS, holder[key].split("\n").length));
  return html`<${tag} ...${named(form, name)} ...${verbatim} ...${attributes} rows=${rows}
    value=${holder[key]} onInput=${onInput} />`;
}

/**
 * @param {SubmitForm} form
 * @param {"overwrite" | "plan_only"} name
 * @param {"overwrite" | "planOnly"} key
 * @param {string} hint
 */
function checkbox(form, name, key, hint) {
  const onChange = (/** @type {EventOn<HTMLInputElement>} */ event) =>
    form.edit(() => (form.draft[key] = event.currentTarget.checked));
  return html`<label class="check">
    <input type="checkbox" ...${named(form, name)} checked=${form.draft[key]} onChange=${onChange} />
    ${LABELS[name]}<small>${hint}</small>
  </label>`;
}

/**
 * A button that chooses files, and the list of those chosen. The draft holds them, and the control is left empty.
 * @param {SubmitForm} form @param {string} name @param {Attachment[]} list
 * @param {{title: string, hint?: string, multiple?: boolean, accept?: string}} options
 */
function chooser(form, name, list, { title, hint, multiple = false, accept }) {
  /** @param {EventOn<HTMLInputElement>} event */
  function onChange({ currentTarget: control }) {
    form.attach(list, [...(control.files ?? [])], !multiple);
    control.value = "";
  }
  const chosen = list.map((attachment) => {
    const isLost = !attachment.file && !attachment.path;
    const detail = isLost ? "Choose it again" : size(attachment.size);
    return html`<li class="row spread" key=${attachment.name}>
      <span>${attachment.name}<small class=${isLost ? "caution" : ""}>${detail}</small></span>
      ${linkButton("Remove", () => form.detach(list, [attachment]), `Remove ${attachment.name}`)}
    </li>`;
  });
  const control = html`<input type="file" ...${{ ...named(form, name), multiple, accept }} onChange=${onChange} />`;
  return html`<div class="chooser">
    ${field(title, control, hint)}${chosen.length > 0 && html`<ul>${chosen}</ul>`}
  </div>`;
}

/**
 * Rows that the user adds and removes. Each has a name.
 * @template {Source | Parameter} Row
 * @param {SubmitForm} form @param {Row[]} rows
 * @param {{noun: string, make: () => Row, draw: (row: Row) => Child}} kind
 */
function rowList(form, rows, { noun, make, draw }) {
  /** @param {Row} row */
  function remove(row) {
    if ("uploads" in row) form.detach(row.uploads, [...row.uploads]);
    form.edit(() => rows.splice(rows.indexOf(row), 1));
  }
  function add() {
    const row = make();
    form.edit(() => rows.push(row));
    setTimeout(() => document.getElementsByName(`name-${row.id}`)[0]?.focus());
  }
  const drawn = rows.map(
    (row) => html`<div class="entry" key=${row.id}>
      ${grid(field("Name", text(form, `name-${row.id}`, row, "name")), draw(row))}
      ${linkButton("Remove", () => remove(row), `Remove the ${noun} ${row.name}`)}
    </div>`,
  );
  return html`${drawn}<div><button type="button" class="add" onClick=${add}>Add a ${noun}</button></div>`;
}

/**
 * How an input's files are read.
 * @param {SubmitForm} form
 * @param {Source} source
 * @param {string} suffix Of the controls' names.
 */
function readingFields(form, source, suffix) {
  return [
    field(LABELS.input_format, text(form, `input_format${suffix}`, source, "format", { placeholder: "The job's own" })),
    field(
      LABELS.encoding,
      text(form, `encoding${suffix}`, source, "encoding", { placeholder: "Bytes pass unchanged" }),
    ),
    field(
      LABELS.where,
      text(form, `where${suffix}`, source, "where", { rows: 1, placeholder: "COLUMN>=VALUE, one a line" }),
    ),
  ];
}

/** @param {SubmitForm} form */
function jobCard(form) {
  const { draft } = form;
  const stored = draft.digest && `Unless you choose another, the stored one runs: ${draft.digest.slice(0, 12)}.`;
  const hint = stored || "A .wasm file, as shufflebox build makes it.";
  const fields = grid(
    chooser(form, "component", draft.component, { title: LABELS.component, hint, accept: ".wasm" }),
    field(LABELS.name, text(form, "name", draft, "name"), "By default, the job's own, or else the file's."),
  );
  return card("Job", fields);
}

/** @param {SubmitForm} form */
function inputCard(form) {
  const { input } = form.draft;
  const places = grid(
    field(
      "Paths",
      text(form, "input", input, "paths", { rows: 2 }),
      "Files, folders or globs in your home, one a line.",
    ),
    chooser(form, "uploads", input.uploads, {
      title: "Uploads",
      hint: "Kept in your home, under uploads/.",
      multiple: true,
    }),
  );
  return card("Input", places, grid(readingFields(form, input, "")));
}

/** @param {SubmitForm} form */
function rowCards(form) {
  const { namedInputs, sideFiles, params } = form.draft;
  /** @param {Source} source */
  const namedInput = (source) => [
    field("Paths", text(form, `paths-${source.id}`, source, "paths", { rows: 1 })),
    chooser(form, `uploads-${source.id}`, source.uploads, { title: "Uploads", multiple: true }),
    readingFields(form, source, `-${source.id}`),
  ];
  /** @param {Source} source */
  const sideFile = (source) => [
    field("Path", text(form, `paths-${source.id}`, source, "paths")),
    chooser(form, `uploads-${source.id}`, source.uploads, { title: "Or an upload" }),
  ];
  /** @param {Parameter} row */
  const parameter = (row) => field("Value", text(form, `value-${row.id}`, row, "value", { rows: 1 }));
  return [
    card(LABELS.named_inputs, rowList(form, namedInputs, { noun: "named input", make: newSource, draw: namedInput })),
    card(LABELS.files, rowList(form, sideFiles, { noun: "side file", make: newSource, draw: sideFile })),
    card(LABELS.params, rowList(form, params, { noun: "parameter", make: newParameter, draw: parameter })),
  ];
}

/** @param {SubmitForm} form */
function outputCard(form) {
  const { draft } = form;
  const format = text(form, "output_format", draft, "outputFormat", { placeholder: "The job's own" });
  const fields = grid(
    field(LABELS.output, text(form, "output", draft, "output"), "New or empty, unless you overwrite it."),
    field(LABELS.output_format, format, "Such as text, csv, jsonl or parquet."),
    html`<div class="stack stage">
      ${checkbox(form, "overwrite", "overwrite", "Replace an earlier job's output.")}
      ${checkbox(form, "plan_only", "planOnly", "Work out the stages, and run nothing.")}
    </div>`,
  );
  return card("Output", fields);
}

/** @param {SubmitForm} form */
function settingsCard(form) {
  const { draft } = form;
  const reducers = text(form, "reducers", draft, "reducers", { inputmode: "numeric" });
  const more = text(form, "more", draft, "more", { rows: 3, placeholder: '{"compress": "zstd"}' });
  const fields = grid(
    field(LABELS.reducers, reducers, "By default, from the input's size."),
    field(LABELS.memory, text(form, "memory", draft, "memory", { placeholder: "512MiB" }), "For each container."),
    field("More", more, "Any other settings of the spec, as JSON."),
  );
  return card("Settings", fields);
}

/** @param {SubmitForm} form */
export const formCards = (form) => [
  jobCard(form),
  inputCard(form),
  ...rowCards(form),
  outputCard(form),
  settingsCard(form),
];
