// Preact, and the state that outlives a page. Strings only ever become text nodes and attributes' values, so nothing
// that a job says can become markup.

import htm from "./htm.js";
import { useLayoutEffect, useState } from "./preact-hooks.js";
import { h } from "./preact.js";

export { useLayoutEffect, useMemo, useRef, useState } from "./preact-hooks.js";
export { h, render } from "./preact.js";

/** Markup. Components are made with `h` instead, because that has their properties' types checked. */
export const html = htm.bind(h);

/** State outside the components, which tells them when it changes. */
export class Observable extends EventTarget {
  changed() {
    this.dispatchEvent(new Event("change"));
  }
}

/** Draws the component again whenever `source` changes. @template {Observable} T @param {T} source */
export function useObserved(source) {
  const [, setChanges] = useState(0);
  useLayoutEffect(() => {
    const redraw = () => setChanges((changes) => changes + 1);
    source.addEventListener("change", redraw);
    return () => source.removeEventListener("change", redraw);
  }, [source]);
  return source;
}

/** `crypto.randomUUID` is missing from pages that are served without TLS. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("");
