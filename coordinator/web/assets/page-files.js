// A tenant's home, or a folder under one of its grants, and its stored components.

import { moment, size } from "./format.js";
import { useAction, useLive } from "./live.js";
import { TenantPicker, card, cursor, empty, linkButton, loaded, pager, problem, table } from "./parts.js";
import { Preview } from "./preview.js";
import { address, router, useTitle } from "./router.js";
import { h, html } from "./ui.js";

/** Links to the folders above a path. The start of a URL counts as one. @param {string} path @param {string} tenant */
function breadcrumbs(path, tenant) {
  const links = [...path.matchAll(/^\w+:\/\/[^/]*|[^/]+/g)].map(({ 0: name, index }) => {
    const href = address("files", { path: path.slice(0, index + name.length), tenant });
    return html`<span class="faint"> / </span><a href=${href}>${name}</a>`;
  });
  return html`<p class="breadcrumbs"><a href=${address("files", { tenant })}>Home</a>${links}</p>`;
}

/** @param {string} tenant */
function pathForm(tenant) {
  /** @param {EventOn<HTMLFormElement>} event */
  function onSubmit(event) {
    event.preventDefault();
    router.go(address("files", { path: String(new FormData(event.currentTarget).get("path")), tenant }));
    event.currentTarget.reset();
  }
  return html`<form onSubmit=${onSubmit}>
    <input name="path" aria-label="Go to a path" placeholder="Go to a path or a URL" />
  </form>`;
}

/** A listing of a file has one entry, with no name. The home's paths start with "./". @param {FileEntry} entry */
function tidied(entry) {
  const name = entry.name || entry.path.slice(entry.path.lastIndexOf("/") + 1);
  return { ...entry, name, path: entry.path.replace(/^\.\//, "") };
}

/** @param {{api: Api, route: Route, onDeleted: () => void}} props */
function Listing({ api, route, onDeleted }) {
  const [action, path, tenant] = [useAction(), route.get("path"), route.get("tenant")];
  // A local run has no home, but takes "." for its working folder.
  const query = { path: path || ".", tenant, after: cursor(route, "after"), limit: "100" };
  /** @type {Live<Page<FileEntry>>} */
  const page = useLive(
    (signal) => api.json("files", { query, signal }),
    query,
    () => 10_000,
  );

  /** @param {FileEntry} entry */
  function remove(entry) {
    if (!confirm(`Delete ${entry.path}${entry.is_folder ? " and all that is in it" : ""}? This cannot be undone.`))
      return;
    action.run(`Deleting ${entry.path}`, async () => {
      await api.call("files", {
        method: "DELETE",
        query: { path: entry.path, tenant, recursive: String(entry.is_folder) },
      });
      const isShown = entry.path === path && router.route.view === route.view;
      if (isShown) router.go(address("files", { path: path.replace(/\/?[^/]*$/, ""), tenant }), { replace: true });
      page.refresh();
      onDeleted();
    });
  }
  /** @param {FileEntry} file */
  const download = (file) =>
    action.run(`Downloading ${file.name}`, () => api.download({ ...file, version: null }, tenant));
  /** @param {FileEntry} entry */
  const actions = (entry) => html`<div class="actions">
    ${!entry.is_folder && linkButton("Download", () => download(entry), `Download ${entry.name}`)}
    ${linkButton("Delete", () => remove(entry), `Delete ${entry.name}`)}
  </div>`;
  /** @param {FileEntry[]} entries */
  const list = (entries) =>
    table(entries.map(tidied), (entry) => entry.path, [
      [
        "Name",
        "",
        (entry) =>
          html`<a href=${address("files", { path: entry.path, tenant })}>${entry.name}${entry.is_folder && "/"}</a>`,
      ],
      ["Size", "number", (entry) => !entry.is_folder && size(entry.size)],
      ["Modified", "number optional", (entry) => entry.modified_at && moment(entry.modified_at)],
      ["", "number", actions],
    ]);
  const content = loaded(page, ({ items }) => [
    items.length ? list(items) : empty("This folder is empty."),
    items[0]?.name === "" && h(Preview, { api, tenant, file: tidied(items[0]) }),
  ]);
  return html`<div class="card stack" id="listing">
    ${breadcrumbs(path, tenant)}
    <div class="pinned">${problem(action.failure)}</div>
    ${content}${pager(route, "after", page)}
  </div>`;
}

/** @param {{api: Api, onDeleted: () => void}} props */
function Components({ api, onDeleted }) {
  const action = useAction();
  /** @type {Live<ComponentInfo[]>} */
  const components = useLive(
    (signal) => api.all("components", signal),
    null,
    () => 10_000,
  );
  /** @param {string} digest */
  function remove(digest) {
    if (!confirm("Delete this component? Its jobs cannot be replayed or run again until it is uploaded again.")) return;
    action.run("Deleting the component", async () => {
      await api.call(`components/${digest}`, { method: "DELETE" });
      components.refresh();
      onDeleted();
    });
  }
  /** @param {ComponentInfo[]} all */
  const list = (all) =>
    table(
      all.toSorted((a, b) => Date.parse(b.uploaded_at) - Date.parse(a.uploaded_at)),
      ({ digest }) => digest,
      [
        ["Digest", "", ({ digest }) => html`<code>${digest.slice(0, 12)}</code>`],
        ["Size", "number", (component) => size(component.size)],
        ["Uploaded", "number optional", (component) => moment(component.uploaded_at)],
        ["", "number", ({ digest }) => linkButton("Delete", () => remove(digest), `Delete ${digest.slice(0, 12)}`)],
      ],
    );
  const content = loaded(components, (all) => (all.length ? list(all) : empty("No component is stored.")));
  return card("Components", html`<div class="pinned">${problem(action.failure)}</div>`, content);
}

/** @param {Account} account */
function quotaLine({ stored_bytes: stored, tenant }) {
  const quota = tenant.settings.max_stored_bytes;
  return (
    stored !== null && quota !== null && html`<p class="faint" id="quota">${size(stored)} of ${size(quota)} used</p>`
  );
}

/** @param {Visit} visit */
export function FilesPage({ api, account, route }) {
  const [path, tenant] = [route.get("path"), route.get("tenant")];
  useTitle(path ? `${path} · Files` : "Files");
  /** @type {Live<Account>} */
  const { data: latest, refresh: onDeleted } = useLive((signal) => api.json("account", { signal }), null);
  const isOwn = !tenant || tenant === account.tenant.name;
  const to = (/** @type {string} */ tenant) => address("files", { tenant });
  return html`
    <div class="row spread">
      <div>
        <h1>Files</h1>
        ${isOwn && latest && quotaLine(latest)}
      </div>
      <div class="filters">
        ${pathForm(tenant)}
        ${account.admin && h(TenantPicker, { api, chosen: tenant || account.tenant.name, offersAll: false, to })}
      </div>
    </div>
    ${h(Listing, { key: `${tenant} ${path}`, api, route, onDeleted })}
    ${isOwn && !path && h(Components, { api, onDeleted })}`;
}
