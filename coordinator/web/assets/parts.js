// The pieces that all pages are made of.

import { words } from "./format.js";
import { useLive } from "./live.js";
import { router } from "./router.js";
import { html } from "./ui.js";

/** How many earlier pages' cursors an address holds. From the oldest of them, "back" leads to the first page. */
const MAX_TRAIL = 20;

/** @param {number} fraction */
export const cssPercent = (fraction) => `${100 * (fraction || 0)}%`;

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  return html`<section class="card stack" id=${id} key=${id} tabindex="-1"><h2>${title}</h2>${children}</section>`;
}

/** @param {string} state */
export const badge = (state) => html`<span class="badge ${state}">${words(state)}</span>`;

/** @param {string} tone @param {number} fraction */
export const meter = (tone, fraction) =>
  html`<div class="meter ${tone}"><div style=${{ width: cssPercent(fraction) }} /></div>`;

/** @param {string} tone @param {string} lead @param {Child[]} text */
export const notice = (tone, lead, ...text) =>
  html`<p class="notice ${tone}" role=${tone === "failed" ? "alert" : "status"}><b>${lead}</b> ${text}</p>`;

/** @param {string | undefined} message */
export const problem = (message) => (message ? notice("failed", "Error", message) : null);

/** @param {Child[]} text */
export const empty = (...text) => html`<p class="empty">${text}</p>`;

/** @param {string} title @param {() => unknown} onClick @param {string} [label] What a screen reader says instead. */
export const linkButton = (title, onClick, label) =>
  html`<button type="button" class="link" aria-label=${label} onClick=${onClick}>${title}</button>`;

/** @param {[label: string, value: Child, detail: string][]} figures */
export function tiles(figures) {
  const cards = figures.map(
    ([label, value, detail]) =>
      html`<div class="card"><small>${label}</small><b>${value}</b><small>${detail}</small></div>`,
  );
  return html`<div class="tiles">${cards}</div>`;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} key Ties a row to its item, so that focus and selections stay with it as the list
 * changes.
 * @param {[title: string, classes: string, cell: (item: T) => Child][]} columns
 */
export function table(items, key, columns) {
  const head = columns.map(([title, classes]) => html`<th class=${classes}>${title}</th>`);
  /** @param {T} item */
  const row = (item) => columns.map(([, classes, cell]) => html`<td class=${classes}>${cell(item)}</td>`);
  const rows = items.map((item) => html`<tr key=${key(item)}>${row(item)}</tr>`);
  return html`<div class="scroll"><table><thead><tr>${head}</tr></thead><tbody>${rows}</tbody></table></div>`;
}

/** Draws data once it is there, with any error. @template T @param {Live<T>} live @param {(data: T) => Child} draw */
export function loaded({ data, error, isStale }, draw) {
  const content = data === undefined ? !error && empty("Loading…") : draw(data);
  return html`<div class="stack" aria-busy=${isStale}>${problem(error?.message)}${content}</div>`;
}

/** The cursor of the page that an address shows. @param {Route} route @param {string} name */
export const cursor = (route, name) => route.query.getAll(name).at(-1);

/**
 * Links to a list's neighbouring pages. The address holds the cursors that led to this one, under `name`.
 * @param {Route} route @param {string} name @param {Live<Page<unknown>>} page @param {[string, string]} titles
 */
export function pager(route, name, { data, isStale }, [back, forth] = ["Previous", "Next"]) {
  const trail = route.query.getAll(name);
  /** A stale page's cursor belongs to another list, so its links go nowhere. @param {string[]} cursors */
  const to = (cursors) => route.with({ [name]: isStale ? trail : cursors.slice(-MAX_TRAIL) });
  const links = [
    trail.length > 0 && html`<a class="button" rel="prev" href=${to(trail.slice(0, -1))}>${back}</a>`,
    data?.next && html`<a class="button" rel="next" href=${to([...trail, data.next])}>${forth}</a>`,
  ];
  return links.some(Boolean) && html`<div class="row pager">${links}</div>`;
}

/**
 * The admin's choice of a tenant.
 * @param {{api: Api, chosen: string, offersAll: boolean, to: (tenant: string) => string}} props
 */
export function TenantPicker({ api, chosen, offersAll, to }) {
  /** @type {Live<Tenant[]>} */
  const tenants = useLive(
    (signal) => api.all("tenants", signal),
    null,
    () => 30_000,
  );
  const names = new Set([...(tenants.data ?? []).map(({ name }) => name), chosen].filter(Boolean));
  /** @param {EventOn<HTMLSelectElement>} event */
  const onChange = (event) => router.go(to(event.currentTarget.value));
  return html`<select name="tenant" aria-label="Tenant" value=${chosen} onChange=${onChange}>
    ${offersAll && html`<option value="">All tenants</option>`}
    ${[...names].map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
  </select>`;
}
