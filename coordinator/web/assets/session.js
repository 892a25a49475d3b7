// Who is signed in. The token lives in this tab's session storage, and travels only in a header.

import { Api } from "./api.js";
import { Observable, randomId } from "./ui.js";

class Session extends Observable {
  /** Null while nobody is signed in. @type {Api | null} */
  api = null;
  /** Differs for each sign-in, so that no page keeps state from an earlier one. */
  id = "";
  /** Why the last token stopped working, if it did. */
  reason = "";
  /** The failures of actions whose page the user had left by then. @type {string[]} */
  lateFailures = [];

  /** @param {string} token */
  open(token) {
    this.close();
    sessionStorage.setItem("token", token);
    this.api = new Api(token, (reason) => this.close(reason));
    this.id = randomId();
    this.changed();
  }

  /** Stops all that is under way. Half-typed forms stay, in case the same tenant signs in again. */
  close(reason = "") {
    this.api?.end();
    sessionStorage.removeItem("token");
    Object.assign(this, { api: null, reason, lateFailures: [] });
    this.changed();
  }

  /** Also forgets all that the tab has kept. */
  signOut() {
    this.close();
    sessionStorage.clear();
  }

  /** @param {string[]} failures */
  setLateFailures(failures) {
    this.lateFailures = [...new Set(failures)];
    this.changed();
  }
}

export const session = new Session();

const token = sessionStorage.getItem("token");
if (token) session.open(token);
