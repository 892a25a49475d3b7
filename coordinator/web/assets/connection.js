// Requests to the coordinator, and whether it answers them.
//
// No request is held open to wait for news: all of a browser's tabs share six connections to a server.

import { Observable } from "./ui.js";

/** How long a request may take before the coordinator's health is checked, and how long that check may take. */
const PATIENCE_MS = 5000;
const RECHECK_MS = 1000;

/** The failure of a request that the coordinator did not answer. It may still have carried it out. */
export class Away extends Error {
  constructor() {
    super("the coordinator did not answer");
  }
}

/**
 * A proxy's own answer says nothing of the coordinator's, and 503 means that it is stopping or does not lead.
 * @param {Response} response
 */
const isAnswer = (response) => response.headers.has("Shufflebox-Coordinator") && response.status !== 503;

const isHealthy = () => fetch("leader", { signal: AbortSignal.timeout(PATIENCE_MS) }).then(isAnswer, () => false);

/** This tab's link to the coordinator. */
class Connection extends Observable {
  /** True from a request that got no answer until a check of the coordinator's health passes. */
  isAway = false;
  #clockOffset = 0;

  /** The time by the coordinator's clock, which is what jobs' times are compared with. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  /**
   * Sends a request, and reads its whole answer.
   * @param {URL} url
   * @param {RequestInit & {signal: AbortSignal}} init
   * @returns {Promise<{status: number, text: string}>}
   */
  async request(url, init) {
    const hung = new AbortController();
    // A slow store is no reason to give up. Nor is a failed check while a chunk may be filling the user's uplink.
    const watchdog = setInterval(async () => {
      if (await isHealthy()) return;
      this.#lose();
      if (!init.body) hung.abort();
    }, PATIENCE_MS);
    try {
      const response = await fetch(url, { ...init, signal: AbortSignal.any([init.signal, hung.signal]) });
      const text = await response.text();
      // A 503 with a reason may also concern one request alone, such as for logs that cannot be read.
      if (!isAnswer(response) && !(response.headers.has("Shufflebox-Coordinator") && (await isHealthy())))
        throw new Away();
      this.#setClock(response);
      return { status: response.status, text };
    } catch {
      init.signal.throwIfAborted();
      this.#lose();
      throw new Away();
    } finally {
      clearInterval(watchdog);
    }
  }

  /** The header has whole seconds, so only a larger error is corrected. @param {Response} response */
  #setClock(response) {
    const offset = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
    if (Math.abs(offset - this.#clockOffset) > 2000) this.#clockOffset = offset;
  }

  async #lose() {
    if (this.isAway) return;
    this.isAway = true;
    this.changed();
    do await new Promise((resolve) => setTimeout(resolve, RECHECK_MS));
    while (!(await isHealthy()));
    this.isAway = false;
    this.changed();
  }
}

export const connection = new Connection();
