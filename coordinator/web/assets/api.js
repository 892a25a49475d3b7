// The HTTP API. The token lives in this tab's session storage and travels only in a header.

export const session = {
  token: () => sessionStorage.getItem("token"),
  /** @param {string} token */
  open: (token) => sessionStorage.setItem("token", token),
  close: () => sessionStorage.removeItem("token"),
};

export class ApiError extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @typedef {RequestInit & {query?: Record<string, string | null>}} Options */

/** @param {string} path @param {Options} options @returns {Promise<Response>} */
export async function call(path, { query = {}, headers, ...init } = {}) {
  const url = new URL(`v1/${path}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value !== null) url.searchParams.set(name, value);
  const response = await fetch(url, { ...init, headers: { ...headers, Authorization: `Bearer ${session.token()}` } });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new ApiError(response.status, problem.detail);
}

/** @template T @param {string} path @param {Options} [options] @returns {Promise<T>} */
export async function json(path, options) {
  return (await call(path, options)).json();
}

/** The most that one request carries. Proxies refuse larger bodies: nginx does by default. */
const CHUNK_BYTES = 1 << 20;
/** Well within the time after which the coordinator abandons an idle upload. */
const KEEP_ALIVE_MS = 5000;

/**
 * Sends a POST or a PUT as a chunked upload, and gives its response.
 * @param {string} path @param {Options & {body: Blob | FormData}} options @returns {Promise<Response>}
 */
export async function upload(path, { body, ...options }) {
  const encoded = new Response(body);
  const content = body instanceof Blob ? body : await encoded.blob();
  const type = encoded.headers.get("Content-Type") ?? "application/octet-stream";
  const headers = { "Content-Type": type, "Shufflebox-Upload": String(content.size) };
  /** @type {{id: string}} */
  const { id } = await json(path, { ...options, headers });

  /** Repeats a request while the answer is "not yet". @param {Options} request @returns {Promise<Response>} */
  async function send(request) {
    const response = await call(`uploads/${id}`, request);
    return response.status === 202 ? send(request) : response;
  }
  // The next chunk reports whatever this would.
  const keepAlive = setInterval(() => send({ method: "PUT", query: { offset: "0" } }).catch(() => {}), KEEP_ALIVE_MS);
  try {
    for (let offset = 0; offset < content.size; offset += CHUNK_BYTES) {
      const chunk = content.slice(offset, offset + CHUNK_BYTES);
      await send({ method: "PUT", query: { offset: String(offset) }, body: chunk });
    }
    return await send({ method: "POST", query: { length: String(content.size) } });
  } finally {
    clearInterval(keepAlive);
  }
}

/** Every page of a list. @template T @param {string} path @param {AbortSignal} signal @returns {Promise<T[]>} */
export async function all(path, signal) {
  /** @type {Page<T>} */
  const list = { items: [], next: null };
  do {
    /** @type {Page<T>} */
    const page = await json(path, { query: { limit: "1000", after: list.next }, signal });
    list.items.push(...page.items);
    list.next = page.next;
  } while (list.next);
  return list.items;
}

/**
 * A job's statuses as they change. EventSource cannot send a token, so this reads the stream itself.
 * @param {string} id @param {AbortSignal} signal @returns {AsyncGenerator<JobStatus>}
 */
export async function* statuses(id, signal) {
  const { body } = await call(`jobs/${id}/events`, { signal });
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}
