// The address holds the user's place, as `#/PAGE/ARGUMENT?QUERY`. Each entry of the history has a scroll position.

import { scrollWhenPossible, scrollPosition } from "./scroll.js";
import { session } from "./session.js";
import { Observable, randomId, useLayoutEffect } from "./ui.js";

/** @typedef {Record<string, string | string[] | null | undefined>} Query Empty values are left out. */

/** @param {string} path @param {Query} query */
export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value))).replaceAll("%2F", "/");
  return `#/${path}${text && "?"}${text}`;
}

/** An address, taken apart. */
export class Route {
  /** @param {string} fragment */
  constructor(fragment) {
    const [, path = "", query] = /^#\/([^?]*)\??(.*)/s.exec(fragment) ?? [];
    this.path = path || "jobs";
    this.page = this.path.split("/")[0];
    this.argument = this.path.split("/")[1] ?? "";
    this.query = new URLSearchParams(query);
  }

  /** @param {string} name */
  get(name) {
    return this.query.get(name) ?? "";
  }

  /** The same address with some of its query replaced. @param {Query} changes */
  with(changes) {
    const kept = [...this.query.keys()].map((name) => [name, this.query.getAll(name)]);
    return address(this.path, { ...Object.fromEntries(kept), ...changes });
  }

  /** Addresses that agree in this show one view with other details, so moving between them does not scroll. */
  get view() {
    return JSON.stringify([this.path, this.get("path"), this.get("from"), this.query.getAll("after")]);
  }
}

class Router extends Observable {
  route = new Route("");
  /** The id of the history's current entry. */
  #entry = "";

  start() {
    history.scrollRestoration = "manual";
    // It also fires when a link to a fragment is followed.
    addEventListener("popstate", () => this.#arrive());
    addEventListener("pagehide", () => this.#saveScroll());
    this.#arrive();
  }

  /** @param {string} to @param {{replace?: boolean}} how */
  go(to, { replace = false } = {}) {
    history[replace ? "replaceState" : "pushState"](null, "", to);
    this.#arrive();
  }

  #saveScroll() {
    if (this.#entry) sessionStorage.setItem(`scroll ${this.#entry}`, String(scrollPosition()));
  }

  #arrive() {
    this.#saveScroll();
    if (location.hash.startsWith("#token=")) {
      session.open(location.hash.slice("#token=".length));
      history.replaceState(null, "", "#/jobs");
    }
    const last = this.route;
    this.route = new Route(location.hash);
    this.#entry = history.state ?? randomId();
    history.replaceState(this.#entry, "");
    const saved = sessionStorage.getItem(`scroll ${this.#entry}`);
    if (saved || this.route.view !== last.view) scrollWhenPossible(Number(saved));
    this.changed();
  }
}

export const router = new Router();

/** @param {string} title */
export function useTitle(title) {
  useLayoutEffect(() => void (document.title = `${title} · Shufflebox`), [title]);
}
