// The HTTP API, as one token sees it.

import { connection } from "./connection.js";

/** The most that one request carries. Proxies refuse larger bodies: nginx does by default. */
const CHUNK_BYTES = 1 << 20;
/** Well within the time after which the coordinator abandons an idle upload. */
const KEEP_ALIVE_MS = 5000;

/** A request that the coordinator turned down. The message is its reason. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isMissing = (error) => error instanceof Refusal && error.status === 404;

/** @typedef {RequestInit & {query?: Record<string, string | null | undefined>}} Options */

/** The token is fixed, so work that one user began can never go on under the next one's. */
export class Api {
  #authorization;
  #onUnauthorized;
  #ended = new AbortController();

  /** @param {string} token @param {(reason: string) => void} [onUnauthorized] Called when the token stops working. */
  constructor(token, onUnauthorized) {
    this.#authorization = { Authorization: `Bearer ${token}` };
    this.#onUnauthorized = onUnauthorized;
  }

  /** Stops every request that is under way, and fails all later ones. */
  end() {
    this.#ended.abort();
  }

  get hasEnded() {
    return this.#ended.signal.aborted;
  }

  /** @param {string} path @param {Options} [options] */
  async call(path, { query = {}, headers, signal, ...init } = {}) {
    const url = new URL(`v1/${path}`, document.baseURI);
    for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
    const answer = await connection.request(url, {
      ...init,
      headers: { ...headers, ...this.#authorization },
      signal: AbortSignal.any([this.#ended.signal, ...(signal ? [signal] : [])]),
    });
    if (answer.status < 300) return answer;
    const { detail } = JSON.parse(answer.text);
    if (answer.status === 401 && !this.hasEnded) this.#onUnauthorized?.(detail);
    throw new Refusal(answer.status, detail);
  }

  /** @template T @param {string} path @param {Options} [options] @returns {Promise<T>} */
  async json(path, options) {
    return JSON.parse((await this.call(path, options)).text);
  }

  /** Every page of a list. @template T @param {string} path @param {AbortSignal} signal @returns {Promise<T[]>} */
  async all(path, signal) {
    /** @type {Page<T>} */
    const list = { items: [], next: null };
    do {
      /** @type {Page<T>} */
      const page = await this.json(path, { query: { limit: "1000", after: list.next }, signal });
      list.items.push(...page.items);
      list.next = page.next;
    } while (list.next);
    return list.items;
  }

  /**
   * Sends a POST or a PUT as a chunked upload, and gives its answer.
   * @param {string} path @param {Options & {body: Blob | FormData}} options
   * @param {(fraction: number) => void} onProgress Called before each chunk, and with 1 when only the answer is
   * awaited.
   */
  async upload(path, { body, headers, ...options }, onProgress) {
    const encoded = new Response(body);
    const content = body instanceof Blob ? body : await encoded.blob();
    const type = encoded.headers.get("Content-Type") ?? "application/octet-stream";
    const described = { ...headers, "Content-Type": type, "Shufflebox-Upload": String(content.size) };
    /** @type {{id: string}} */
    const { id } = await this.json(path, { ...options, headers: described });

    /** Repeats a request while the answer is "not yet". @param {Options} request */
    const send = async (request) => {
      for (;;) {
        const answer = await this.call(`uploads/${id}`, { ...request, signal: options.signal });
        if (answer.status !== 202) return answer;
      }
    };
    // The next chunk reports whatever this would.
    const keepAlive = setInterval(() => send({ method: "PUT", query: { offset: "0" } }).catch(() => {}), KEEP_ALIVE_MS);
    try {
      for (let offset = 0; offset < content.size; offset += CHUNK_BYTES) {
        onProgress(offset / content.size);
        // Read first, or a file that has changed on disk would look like a coordinator that is away.
        const chunk = await content.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
        await send({ method: "PUT", query: { offset: String(offset) }, body: chunk });
      }
      onProgress(1);
      return await send({ method: "POST", query: { length: String(content.size) } });
    } finally {
      clearInterval(keepAlive);
      // This goes even after sign-out. If it is lost, the coordinator drops the upload once it is idle.
      fetch(`v1/uploads/${id}`, { method: "DELETE", headers: this.#authorization }).catch(() => {});
    }
  }

  /**
   * Has the browser stream a file to disk, if it is still at that version.
   * @param {StoredFile} file
   * @param {string} tenant
   */
  async download({ path, version }, tenant) {
    const headers = { "If-Match": version ? `"${version.replaceAll('"', "")}"` : "*" };
    /** @type {{url: string}} */
    const { url } = await this.json("files/link", { query: { path, tenant }, headers });
    Object.assign(document.createElement("a"), { href: url, download: "" }).click();
  }
}
