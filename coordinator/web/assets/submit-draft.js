// From the form's fields to a job's spec, and back. Names, paths and values are taken as typed, spaces included.

import { randomId } from "./ui.js";
import { labelOf } from "./wording.js";

/** What is wrong with the form, and in which field. */
export class FormError extends Error {
  /** @param {string | null} field The `name` of its control. @param {string} message */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/** @param {string} name @param {NamedInput} input @returns {Source} */
export function newSource(name = "", { paths, format, encoding, where = [] } = { paths: [] }) {
  const texts = { paths: paths.join("\n"), format: format ?? "", encoding: encoding ?? "", where: where.join("\n") };
  return { id: randomId(), name, ...texts, uploads: [] };
}

/** @returns {Parameter} */
export const newParameter = (name = "", value = "") => ({ id: randomId(), name, value });

/** @returns {Draft} */
export function blankDraft() {
  return {
    component: [],
    digest: null,
    name: "",
    input: newSource(),
    namedInputs: [],
    sideFiles: [],
    params: [newParameter()],
    output: "",
    outputFormat: "",
    overwrite: false,
    planOnly: false,
    reducers: "",
    memory: "",
    more: "",
    idempotencyKey: randomId(),
    unwanted: [],
  };
}

/** Parses JSON, and keeps the digits of integers that a double would round, as a seed may be. @param {string} text */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, /** @type {{source?: string}} */ { source } = {}) =>
    source && JSON.rawJSON && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/**
 * The fields of `settings` that differ from their defaults.
 * @param {object} settings
 * @param {Record<string, unknown>} defaults
 */
function withoutDefaults(settings, defaults) {
  const differing = Object.entries(settings).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(defaults[name] ?? null),
  );
  return Object.fromEntries(differing);
}

/**
 * The form that would submit a stored spec again.
 * @param {JobSpec & {limits: object}} spec @param {Record<string, unknown>} defaults @returns {Draft}
 */
export function draftOf(spec, defaults) {
  const { name, component, params, files, input, input_format, encoding, where, named_inputs, ...others } = spec;
  const { output, output_format, overwrite, plan_only, reducers, memory, limits, ...rest } = others;
  const more = withoutDefaults(rest, defaults);
  const ownLimits = withoutDefaults(limits, /** @type {Record<string, unknown>} */ (defaults.limits));
  if (Object.keys(ownLimits).length) more.limits = ownLimits;
  return {
    ...blankDraft(),
    digest: component,
    name: name ?? "",
    input: newSource("", { paths: input, format: input_format, encoding, where }),
    namedInputs: Object.entries(named_inputs).map(([name, input]) => newSource(name, input)),
    sideFiles: Object.entries(files).map(([name, path]) => newSource(name, { paths: [path] })),
    params: Object.entries(params).map(([name, value]) => newParameter(name, value)),
    output,
    outputFormat: output_format ?? "",
    overwrite,
    planOnly: plan_only,
    reducers: String(reducers ?? ""),
    memory: memory % 2 ** 20 ? String(memory) : `${memory / 2 ** 20}MiB`,
    more: Object.keys(more).length ? JSON.stringify(more, null, 2) : "",
  };
}

/** The inputs and side files. @param {Draft} draft */
export const sources = (draft) => [draft.input, ...draft.namedInputs, ...draft.sideFiles];

/** Where an attachment is, or will be, in the home. @param {Attachment} attachment */
export const uploadPath = ({ folder, name }) => `${folder}/${name}`;

/** @param {string} text */
const lines = (text) => text.split("\n").filter((line) => line.trim());

/** @param {Source} source */
const pathsOf = ({ paths, uploads }) => [...lines(paths), ...uploads.map(uploadPath)];

/** Leaves out what the user left empty. @param {Record<string, unknown>} fields */
function filled(fields) {
  const isEmpty = (/** @type {unknown} */ value) =>
    value === "" || value === false || ["[]", "{}"].includes(JSON.stringify(value));
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => !isEmpty(value)));
}

/**
 * One of the spec's maps, from the form's rows for it.
 * @template {{id: string, name: string}} Row
 * @param {string} setting
 * @param {Row[]} rows
 * @param {(row: Row) => boolean} isFilled
 * @param {(row: Row) => unknown} valueOf
 */
function byName(setting, rows, isFilled, valueOf) {
  const entries = new Map();
  for (const row of rows.filter((row) => row.name || isFilled(row))) {
    const fault = row.name ? entries.has(row.name) && `has "${row.name}" twice` : "has a row with no name";
    if (fault) throw new FormError(`name-${row.id}`, `${labelOf(setting)} ${fault}.`);
    entries.set(row.name, valueOf(row));
  }
  return Object.fromEntries(entries);
}

/** @param {Source} source */
function namedInput(source) {
  const { format, encoding, where } = source;
  if (pathsOf(source).length === 0)
    throw new FormError(`paths-${source.id}`, `The input "${source.name}" needs a path or an upload.`);
  return filled({ paths: pathsOf(source), format, encoding: encoding.trim(), where: lines(where) });
}

/** @param {Source} source */
function sideFile(source) {
  if (pathsOf(source).length === 1) return pathsOf(source)[0];
  throw new FormError(`paths-${source.id}`, `The side file "${source.name}" needs either a path or an upload.`);
}

/** @param {string} text @returns {Record<string, unknown>} */
function furtherSettings(text) {
  try {
    const settings = parseExactly(text.trim() || "{}");
    if (settings?.constructor === Object || text.trim().startsWith("{")) return settings;
  } catch {
    // A browser's own message counts characters, which helps nobody in a text area.
  }
  throw new FormError("more", `“More” must be a JSON object, such as {"compress": "zstd"}.`);
}

/** Throws a FormError for what is wrong on the face of it. @param {Draft} draft */
export function specOf(draft) {
  const { input, component, digest } = draft;
  const [reducers, hasPaths] = [draft.reducers.trim(), (/** @type {Source} */ source) => pathsOf(source).length > 0];
  if (!/^\d*$/.test(reducers)) throw new FormError("reducers", "“Reducers” must be a whole number.");
  const fields = filled({
    component: component.length ? "" : (digest ?? ""),
    name: draft.name,
    input: pathsOf(input),
    input_format: input.format,
    encoding: input.encoding.trim(),
    where: lines(input.where),
    named_inputs: byName("named_inputs", draft.namedInputs, hasPaths, namedInput),
    files: byName("files", draft.sideFiles, hasPaths, sideFile),
    params: byName(
      "params",
      draft.params,
      ({ value }) => value !== "",
      ({ value }) => value,
    ),
    output: draft.output,
    output_format: draft.outputFormat,
    overwrite: draft.overwrite,
    plan_only: draft.planOnly,
    reducers: reducers && Number(reducers),
    memory: draft.memory.trim(),
  });
  const more = furtherSettings(draft.more);
  const twice = Object.keys(more).find((setting) => Object.hasOwn(fields, setting));
  if (twice) throw new FormError("more", `“More” sets ${twice}, and so does ${labelOf(twice)}. Keep one of them.`);

  const spec = { ...fields, ...more };
  if (!component.length && !spec.component && !spec.streaming) throw new FormError("component", "Choose a component.");
  if (!spec.input && !spec.named_inputs)
    throw new FormError("input", "The job needs an input: give a path, or upload a file.");
  if (!spec.output && !spec.plan_only) throw new FormError("output", "The job needs an output folder.");
  return spec;
}
