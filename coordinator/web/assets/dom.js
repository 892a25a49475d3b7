// Builds elements. Strings only ever become text nodes, so nothing that a job says can become markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties The properties, or just the classes.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flatMap((child) => (Array.isArray(child) ? nodes(child) : child ? [child] : []));
}

/**
 * Replaces what `parent` holds unless nothing would change, which keeps the user's selection and focus.
 * @param {Element} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = /** @type {Element} */ (parent.cloneNode());
  fresh.append(...nodes(children));
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

/** @param {HTMLElement} element @param {Record<string, number>} fractions Lengths, as parts of the parent's. */
export function sized(element, fractions) {
  for (const [name, part] of Object.entries(fractions)) element.style.setProperty(name, `${100 * part}%`);
  return element;
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return h(
    "section",
    { className: "card stack", id: title.toLowerCase().replaceAll(" ", "-") },
    h("h2", "", title),
    children,
  );
}

/** @param {string} state */
export const badge = (state) => h("span", `badge ${state}`, state.replace("_", " "));

/** @param {string} tone @param {number} fraction */
export const meter = (tone, fraction) => h("div", `meter ${tone}`, sized(h("div", ""), { width: fraction || 0 }));

/** @param {string} tone @param {string} lead @param {string} text */
export const notice = (tone, lead, text) =>
  h("p", { className: `notice ${tone}`, role: "status" }, h("b", "", lead), text);

/** @param {unknown} error */
export const problem = (error) => notice("failed", "Error", error instanceof Error ? error.message : String(error));

/** @param {string} text */
export const empty = (text) => h("p", "empty", text);

/** @param {[label: string, value: string, detail: string][]} figures */
export function tiles(figures) {
  const cards = figures.map(([label, value, detail]) =>
    h("div", "card", h("small", "", label), h("b", "", value), h("small", "", detail)),
  );
  return h("div", "tiles", cards);
}

/** @template T @param {T[]} items @param {[title: string, classes: string, cell: (item: T) => Child][]} columns */
export function table(items, columns) {
  const head = h(
    "tr",
    "",
    columns.map(([title, classes]) => h("th", classes, title)),
  );
  const rows = items.map((item) =>
    h(
      "tr",
      "",
      columns.map(([, classes, cell]) => h("td", classes, cell(item))),
    ),
  );
  return h("div", "scroll", h("table", "", h("thead", "", head), h("tbody", "", rows)));
}

/** @param {string} title @param {HTMLElement} control @param {string} [hint] */
export const field = (title, control, hint) => h("label", "", title, control, hint && h("small", "", hint));

/**
 * Runs what a user asked for, and shows in `errors` why it failed.
 * @param {Element} errors @param {() => Promise<unknown>} action @returns {(event?: Event) => Promise<void>}
 */
export function reporting(errors, action) {
  return async (event) => {
    event?.preventDefault();
    try {
      await action();
      fill(errors);
    } catch (error) {
      fill(errors, problem(error));
    }
  };
}

/**
 * Runs `draw` now and two seconds after each run, until it returns "done" or the user leaves.
 * @param {Element} errors @param {AbortSignal} signal @param {() => Promise<"done" | void>} draw
 */
export async function keepDrawing(errors, signal, draw) {
  let done = false;
  const step = reporting(errors, async () => (done = (await draw()) === "done"));
  while (!done && !signal.aborted) {
    await step();
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}
