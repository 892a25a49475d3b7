// The coordinator's messages name settings by their command-line flags. A page names the form's fields instead.

/** The labels of the form's fields, by their names in a spec. */
export const LABELS = {
  component: "Component",
  name: "Name",
  input: "Input",
  input_format: "Format",
  encoding: "Encoding",
  where: "Filter",
  named_inputs: "Named inputs",
  files: "Side files",
  output: "Output folder",
  output_format: "Output format",
  overwrite: "Overwrite",
  params: "Parameters",
  reducers: "Reducers",
  memory: "Memory",
  plan_only: "Plan only",
};

/** The spec's settings that messages name by a flag, and that have no field of their own. */
const UNDER_MORE =
  `require_input skip_bad_records split_size min_split_size max_split_size compress overwrite_partitions
  incremental allow_empty_overwrite sort_buffer seed start_time priority first`.split(/\s+/);

/** The flags whose settings have other names. @type {Record<string, string>} */
const RENAMED = {
  file: "files",
  named_input: "named_inputs",
  param: "params",
  plan: "plan_only",
  mapper: "streaming",
  reducer: "streaming",
};

/** Matches a quoted string, which is the user's own text, or else a flag with any `NAME=PLACEHOLDER` after it. */
const FLAG = /"(?:[^"\\]|\\.)*"|(?<![^\s(])--([a-z][a-z-]*)(?: (\S+)=[A-Z]+\b)?/g;

/** @param {string} setting @returns {setting is keyof typeof LABELS} */
const hasField = (setting) => Object.hasOwn(LABELS, setting);

/** The setting that a flag stands for. Null for one that is not a job's, such as a worker's. @param {string} [flag] */
function settingOf(flag = "") {
  const name = flag.replaceAll("-", "_");
  if (Object.hasOwn(RENAMED, name)) return RENAMED[name];
  return hasField(name) || UNDER_MORE.includes(name) ? name : null;
}

/** @param {string} setting */
export const labelOf = (setting) => (hasField(setting) ? `“${LABELS[setting]}”` : `${setting} under “More”`);

/** @param {string} message */
export function inFormTerms(message) {
  return message.replace(
    FLAG,
    (text, /** @type {string | undefined} */ flag, /** @type {string | undefined} */ name) => {
      const setting = flag === "limit" ? `limits.${name}` : settingOf(flag);
      return setting ? labelOf(setting) : text;
    },
  );
}

/**
 * Rewords the refusal of a submission, and finds the field that it is about.
 * @param {string} detail @returns {{message: string, field: string | null}}
 */
export function explainRefusal(detail) {
  const [, path, cause] =
    /^the spec is not right as JSON: (\S+): (.*?)(?: at line \d+ column \d+)?$/s.exec(detail) ?? [];
  const setting = path?.split(/[.[]/)[0] ?? [...detail.matchAll(FLAG)].map(([, flag]) => settingOf(flag)).find(Boolean);
  const field = setting ? (hasField(setting) ? setting : "more") : null;
  if (!path) return { message: inFormTerms(detail), field };
  const inside = path.startsWith("named_inputs.") ? `, ${path.slice("named_inputs.".length)}` : "";
  const reason = cause.replace(/^unknown field .*/s, "there is no such setting");
  return { message: `${labelOf(field === "more" ? path : (field ?? path))}${inside}: ${reason}`, field };
}
