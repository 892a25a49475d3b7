import { percent } from "./format.js";
import { useLive } from "./live.js";
import { linkButton, loaded, meter, notice } from "./parts.js";
import { address, router, useTitle } from "./router.js";
import { blankDraft, draftOf, parseExactly } from "./submit-draft.js";
import { formCards } from "./submit-fields.js";
import { h, html, useLayoutEffect } from "./ui.js";

/** Tells of the submissions whose forms the user has left. @param {Visit["forms"]} forms @param {Route} route */
export function submissionNotices(forms, route) {
  return [...forms.all.values()].map((form) => {
    const { progress, error, accepted } = form;
    const back = html` <a href=${address("submit", { from: form.from })}>Back to the form</a>`;
    if (accepted) {
      const dismiss = () => setTimeout(() => forms.close(form));
      const link = html`<a href="#/job/${accepted.id}" onClick=${dismiss}>${accepted.id}</a>`;
      return notice("succeeded", "Submitted", link, " ", linkButton("Dismiss", dismiss));
    }
    if (route.page === "submit" && route.get("from") === form.from) return null;
    if (progress) return notice("running", "Submitting", `${progress.text}: ${percent(progress.fraction)} `, back);
    return error && !form.isErrorSeen && notice("failed", "Not submitted", error.message, " ", back);
  });
}

/** It sticks to the bottom of the window, so that progress and errors are always in sight. @param {SubmitForm} form */
function actionBar(form) {
  const { progress, error } = form;
  function discard() {
    if (!confirm("Clear the form, and delete what it has uploaded?")) return;
    form.discard();
    if (form.from) router.go("#/submit", { replace: true });
  }
  const working =
    progress &&
    html`<div class="row" id="progress" key="progress">
    <button type="button" onClick=${() => form.stop()}>Stop</button>
    <div class="grow" role="progressbar" aria-label=${progress.text}
      aria-valuenow=${Math.round(100 * progress.fraction)}>
      <small>${progress.text}: ${percent(progress.fraction)}</small>${meter("running", progress.fraction)}
    </div>
  </div>`;
  const idle = html`<div class="row" key="idle">
    <button class="primary">Submit</button><button type="button" id="clear" onClick=${discard}>Clear</button>
  </div>`;
  return html`<div class="card stack" id="action-bar">
    ${error && notice("failed", "Not submitted", error.message)}${working ?? idle}
  </div>`;
}

/** @param {{form: SubmitForm}} props */
function Form({ form }) {
  useLayoutEffect(() => {
    form.isErrorSeen = true;
    if (form.error?.field) document.getElementsByName(form.error.field)[0]?.focus();
  }, [form.error]);
  /** @param {Event} event */
  function onSubmit(event) {
    event.preventDefault();
    form.submit();
  }
  return html`<form class="stack" onSubmit=${onSubmit}>
    <fieldset class="stack" disabled=${Boolean(form.progress)}>${formCards(form)}</fieldset>
    ${actionBar(form)}
  </form>`;
}

/**
 * The form for a job's spec. Its settings that are at their defaults are left out.
 * @param {Api} api
 * @param {string} job
 * @param {AbortSignal} signal
 */
async function draftFrom(api, job, signal) {
  const spec = parseExactly((await api.call(`jobs/${encodeURIComponent(job)}/spec`, { signal })).text);
  /** @type {{components: {schemas: {JobSpec: {properties: Record<string, {default?: unknown}>}}}}} */
  const { components } = await api.json("openapi.json", { signal });
  const defaults = Object.entries(components.schemas.JobSpec.properties).map(([name, schema]) => [
    name,
    schema.default,
  ]);
  // A job that was named after its file would otherwise have no name, since the file is not sent again.
  /** @type {JobStatus} */
  const { name } = await api.json(`jobs/${encodeURIComponent(job)}`, { signal });
  return draftOf({ ...spec, name }, Object.fromEntries(defaults));
}

/** @param {Visit} visit With `from` in the route's query, the form starts from that job's spec. */
export function SubmitPage({ api, route, forms }) {
  const from = route.get("from");
  const title = from ? "Edit and run again" : "Submit a job";
  useTitle(title);
  // A form that has become a job makes room for the next.
  useLayoutEffect(() => {
    const last = forms.all.get(from);
    if (last?.accepted) forms.close(last);
  }, []);
  const form = useLive(
    async (signal) => forms.all.get(from) ?? forms.open(from, from ? await draftFrom(api, from, signal) : blankDraft()),
    from,
  );
  return html`
    <div><h1>${title}</h1>${from && html`<p class="faint">From <a href="#/job/${from}">${from}</a></p>`}</div>
    ${loaded(form, (form) => h(Form, { form }))}`;
}
