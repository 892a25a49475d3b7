// The frame of every page: who is signed in, the notices that concern all pages, and the page that the address names.

import { connection } from "./connection.js";
import { useLive } from "./live.js";
import { ClusterPage } from "./page-cluster.js";
import { FilesPage } from "./page-files.js";
import { JobPage } from "./page-job.js";
import { JobsPage } from "./page-jobs.js";
import { SignInPage } from "./page-sign-in.js";
import { SubmitPage, submissionNotices } from "./page-submit.js";
import { empty, linkButton, loaded, notice } from "./parts.js";
import { router, useTitle } from "./router.js";
import { session } from "./session.js";
import { SubmitForms } from "./submit-form.js";
import { h, html, render, useMemo, useObserved } from "./ui.js";

/** @type {Map<string, (visit: Visit) => Child>} */
const PAGES = new Map(
  Object.entries({ jobs: JobsPage, job: JobPage, submit: SubmitPage, files: FilesPage, cluster: ClusterPage }),
);

function UnknownPage() {
  useTitle("No such page");
  return empty("There is no such page. ", html`<a href="#/jobs">See the jobs</a>`);
}

/** @param {Account} account @param {Route} route */
function menu(account, route) {
  const current = route.page === "job" ? "jobs" : route.page;
  const links = ["Jobs", "Submit", "Files", ...(account.admin ? ["Cluster"] : [])].map((title) => {
    const page = title.toLowerCase();
    return html`<a href="#/${page}" aria-current=${page === current}>${title}</a>`;
  });
  return html`<nav>${links}</nav>`;
}

function signOut() {
  session.signOut();
  router.go("#/jobs", { replace: true });
}

/** @param {Account | undefined} account @param {Child} notices @param {Child} content */
function frame(account, notices, content) {
  const name = account?.admin ? "admin" : account?.tenant.name;
  const late = session.lateFailures.map((failure, _, all) => {
    const dismiss = () => session.setLateFailures(all.filter((other) => other !== failure));
    return notice("failed", "Error", failure, " ", linkButton("Dismiss", dismiss));
  });
  const away = "The coordinator is not answering. What is shown may be out of date, and will catch up when it is back.";
  return html`
    <header>
      <a class="brand" href="#/jobs"><img src="assets/logo.svg" alt="" width="26" height="26" />Shufflebox</a>
      ${account && menu(account, router.route)}
      ${session.api && html`<div id="account"><span>${name}</span><button onClick=${signOut}>Sign out</button></div>`}
    </header>
    <div id="notices" class="stack">
      ${connection.isAway && notice("warning away", "No connection", away)}${late}${notices}
    </div>
    <main class="stack">${content}</main>`;
}

/** @param {{api: Api, account: Account, route: Route}} props */
function SignedIn({ api, account, route }) {
  const forms = useObserved(useMemo(() => new SubmitForms(api, account), []));
  const page = h(PAGES.get(route.page) ?? UnknownPage, {
    // The list keeps its search box as its tabs change, but no job's page starts from another's.
    key: route.page === "jobs" ? route.page : `${route.path} ${route.get("from")}`,
    api,
    account,
    route,
    forms,
  });
  return frame(account, submissionNotices(forms, route), page);
}

/** @param {{api: Api, route: Route}} props */
function WithAccount({ api, route }) {
  /** @type {Live<Account>} */
  const account = useLive((signal) => api.json("account", { signal }), null);
  return account.data
    ? h(SignedIn, { api, account: account.data, route })
    : frame(
        undefined,
        null,
        loaded(account, () => null),
      );
}

function App() {
  useObserved(connection);
  const [{ api, id }, { route }] = [useObserved(session), useObserved(router)];
  return api ? h(WithAccount, { key: id, api, route }) : frame(undefined, null, h(SignInPage, {}));
}

/** By the second click of a double click, something else may lie under the pointer. @param {MouseEvent} event */
function ignoreSecondClick(event) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("a, button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", ignoreSecondClick, { capture: true });
router.start();
render(h(App, {}), /** @type {Element} */ (document.getElementById("app")));
