import { upload } from "./api.js";
import { card, field, h, reporting } from "./dom.js";

/** @param {string} text */
const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** @param {string} line */
function parameter(line) {
  const at = line.indexOf("=");
  if (at < 1) throw new Error(`The parameter "${line}" is not NAME=VALUE.`);
  return [line.slice(0, at), line.slice(at + 1)];
}

/** @param {string} text @returns {object} */
function furtherFields(text) {
  try {
    return JSON.parse(text || "{}");
  } catch (cause) {
    throw new Error(`The field More is not JSON: ${cause}`, { cause });
  }
}

/** @param {FormData} form */
function specOf(form) {
  /** @param {string} name */
  const text = (name) => String(form.get(name)).trim();
  return {
    name: text("name") || undefined,
    input: lines(text("input")),
    output: text("output"),
    params: Object.fromEntries(lines(text("params")).map(parameter)),
    reducers: text("reducers") ? Number(text("reducers")) : undefined,
    memory: text("memory") || undefined,
    ...furtherFields(text("more")),
  };
}

/** @param {FormData} form */
async function submit(form) {
  const spec = specOf(form);
  const uploads = /** @type {File[]} */ (form.getAll("uploads")).filter((file) => file.name);
  const folder = `uploads/${new Date().toISOString().replaceAll(":", "")}`;
  for (const file of uploads) {
    const path = `${folder}/${file.name}`;
    await upload("files/content", { method: "PUT", query: { path }, body: file });
    // Reading the folder passes over such names.
    if (/^[_.]/.test(file.name)) spec.input.push(path);
  }
  if (uploads.length) spec.input.push(folder);
  const body = new FormData();
  body.set("spec", JSON.stringify(spec));
  body.set("component", form.get("component") ?? "");
  /** @type {JobStatus} */
  const job = await (await upload("jobs", { method: "POST", body })).json();
  location.hash = `#/job/${job.id}`;
}

export function submitPage() {
  const [errors, button] = [h("div", "stack"), h("button", "primary", "Submit")];
  const form = h(
    "form",
    "stack",
    card(
      "Job",
      h("div", "fields", [
        field(
          "Component",
          h("input", { type: "file", name: "component", accept: ".wasm", required: true }),
          "A .wasm file, as shufflebox build makes it.",
        ),
        field("Name", h("input", { name: "name" }), "By default, the job's own, or else the file's."),
      ]),
    ),
    card(
      "Data",
      h("div", "fields", [
        field("Input", h("textarea", { name: "input", rows: 3 }), "Files, folders or globs in your home, one a line."),
        field(
          "Or upload input",
          h("input", { type: "file", name: "uploads", multiple: true }),
          "Kept in your home, under uploads/.",
        ),
        field("Output folder", h("input", { name: "output", required: true }), "New or empty."),
      ]),
    ),
    card(
      "Settings",
      h("div", "fields", [
        field("Parameters", h("textarea", { name: "params", rows: 3 }), "NAME=VALUE, one a line."),
        field(
          "Reducers",
          h("input", { type: "number", name: "reducers", min: "0" }),
          "By default, from the input's size.",
        ),
        field("Memory", h("input", { name: "memory", placeholder: "512MiB" }), "For each container."),
        field(
          "More",
          h("textarea", { name: "more", rows: 3, placeholder: '{"overwrite": true}' }),
          "Any other fields of the spec, as JSON.",
        ),
      ]),
    ),
    errors,
    h("div", "row", button),
  );
  form.onsubmit = reporting(errors, () => {
    button.disabled = true;
    return submit(new FormData(form)).finally(() => (button.disabled = false));
  });
  return [h("h1", "", "Submit a job"), form];
}
