// Hooks that keep a component up to date, and that run what its user asks for.

import { Refusal } from "./api.js";
import { Away, connection } from "./connection.js";
import { session } from "./session.js";
import { useLayoutEffect, useRef, useState } from "./ui.js";

const RETRY_MS = 2000;
/** The shortest pause in a tab that nobody is looking at. */
const HIDDEN_MS = 15_000;

/** Ends early when the tab is shown or the coordinator is back. @param {number} time @param {AbortSignal} signal */
async function rest(time, signal) {
  const woken = new AbortController();
  await new Promise((resolve) => {
    const options = { signal: woken.signal };
    const timer = setTimeout(resolve, document.hidden ? Math.max(time, HIDDEN_MS) : time);
    woken.signal.addEventListener("abort", () => clearTimeout(timer));
    signal.addEventListener("abort", resolve, options);
    document.addEventListener("visibilitychange", resolve, options);
    connection.addEventListener("change", () => connection.isAway || resolve(null), options);
  });
  woken.abort();
}

/** Whether asking again would get the same refusal, unless something is changed. @param {unknown} error */
const isLasting = (error) => error instanceof Refusal && error.status < 500 && ![424, 429].includes(error.status);

/**
 * Loads data, and loads it again after each pause. Only one request is under way at a time, and it is dropped when the
 * question changes, so an old answer never replaces a newer one.
 *
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {unknown} question All that `load` depends on, as plain data.
 * @param {(data: T) => number | null} pause In milliseconds. Null if the data is final, which is the default.
 * @returns {Live<T>}
 */
export function useLive(load, question, pause = () => null) {
  const key = JSON.stringify(question);
  const [known, setKnown] = useState(/** @type {{key?: string, data?: T, error?: Error}} */ ({}));
  const [round, setRound] = useState(0);

  /** Gives the pause before the next try. @param {AbortSignal} signal */
  async function ask(signal) {
    try {
      const data = await load(signal);
      if (!signal.aborted) setKnown({ key, data });
      return pause(data);
    } catch (error) {
      // The notice at the top of the page speaks for all the requests that get no answer.
      if (signal.aborted || error instanceof Away || !(error instanceof Error)) return RETRY_MS;
      setKnown((last) => ({ key, error, data: last.key === key && !isLasting(error) ? last.data : undefined }));
      return isLasting(error) ? 5 * RETRY_MS : RETRY_MS;
    }
  }

  useLayoutEffect(() => {
    const left = new AbortController();
    (async () => {
      while (!left.signal.aborted) {
        const time = await ask(left.signal);
        if (time === null) break;
        await rest(time, left.signal);
      }
    })();
    return () => left.abort();
  }, [key, round]);

  const isStale = known.key !== key;
  return {
    data: known.data,
    error: isStale ? undefined : known.error,
    isStale,
    refresh: () => setRound((last) => last + 1),
  };
}

/** Runs what the user asks for. A failure is shown until the next try, and at the top if the user has left the page. */
export function useAction() {
  const [state, setState] = useState({ isBusy: false, failure: "" });
  const isShown = useRef(true);
  useLayoutEffect(() => () => void (isShown.current = false), []);

  /** @param {string} name As in "NAME failed". @param {() => Promise<unknown>} action */
  async function run(name, action) {
    const { api } = session;
    setState({ isBusy: true, failure: "" });
    try {
      await action();
      setState({ isBusy: false, failure: "" });
    } catch (error) {
      const failure = `${name} failed: ${error instanceof Error ? error.message : error}`;
      if (isShown.current) setState({ isBusy: false, failure });
      else if (session.api === api) session.setLateFailures([...session.lateFailures, failure]);
    }
  }
  return { ...state, run };
}

/** The coordinator's time. It stands still while that is away, since a job may have ended. @param {boolean} ticks */
export function useNow(ticks) {
  const [now, setNow] = useState(connection.now());
  useLayoutEffect(() => {
    if (!ticks) return;
    const timer = setInterval(() => connection.isAway || setNow(connection.now()), 500);
    return () => clearInterval(timer);
  }, [ticks]);
  return now;
}
