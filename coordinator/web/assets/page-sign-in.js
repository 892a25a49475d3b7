import { Api } from "./api.js";
import { useAction } from "./live.js";
import { notice, problem } from "./parts.js";
import { useTitle } from "./router.js";
import { session } from "./session.js";
import { html, useLayoutEffect, useRef } from "./ui.js";

/** @param {string} token */
async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("a token has only plain letters, digits and punctuation");
  await new Api(token).call("account");
  session.open(token);
}

export function SignInPage() {
  useTitle("Sign in");
  const [action, input] = [useAction(), useRef(/** @type {HTMLInputElement | null} */ (null))];
  useLayoutEffect(() => input.current?.focus(), []);
  /** @param {Event} event */
  function onSubmit(event) {
    event.preventDefault();
    action.run("Signing in", () => signIn(input.current?.value.trim() ?? ""));
  }
  return html`<form class="card stack narrow" onSubmit=${onSubmit}>
    <h1>Sign in</h1>
    ${session.reason && notice("warning", "Signed out", `The coordinator refused your token: ${session.reason}`)}
    <label>
      Token<input type="password" name="token" required ref=${input} />
      <small>Your tenant's, or the admin's from admin.token in the coordinator's data folder.</small>
    </label>
    ${problem(action.failure)}
    <button class="primary" disabled=${action.isBusy}>Sign in</button>
  </form>`;
}
