import { call, session } from "./api.js";
import { field, h, reporting } from "./dom.js";

/** @param {() => void} enter Called once the token has been accepted. */
export function signInPage(enter) {
  const token = h("input", { type: "password", name: "token", required: true, autofocus: true });
  const errors = h("div", "stack");
  const onsubmit = reporting(errors, async () => {
    session.open(token.value.trim());
    await call("account").catch((error) => {
      session.close();
      throw error;
    });
    enter();
  });
  return h(
    "form",
    { className: "card stack narrow", onsubmit },
    h("h1", "", "Sign in"),
    field("Token", token, "Your tenant's, or the admin's from admin.token in the coordinator's data folder."),
    errors,
    h("button", "primary", "Sign in"),
  );
}
