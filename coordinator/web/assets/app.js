// Picks the page that the address's fragment names.

import { ApiError, json, session } from "./api.js";
import { fill, h, problem } from "./dom.js";
import { clusterPage } from "./page-cluster.js";
import { jobPage } from "./page-job.js";
import { jobsPage } from "./page-jobs.js";
import { signInPage } from "./page-sign-in.js";
import { submitPage } from "./page-submit.js";

/** @type {Map<string, (visit: Visit) => Child | Promise<Child>>} */
const PAGES = new Map(Object.entries({ jobs: jobsPage, job: jobPage, submit: submitPage, cluster: clusterPage }));

const [nav, corner, main] = document.querySelectorAll("nav, #account, main");
let leaving = new AbortController();

/** @param {Account} account @param {string} page */
function drawHeader(account, page) {
  const titles = account.admin ? ["Jobs", "Submit", "Cluster"] : ["Jobs", "Submit"];
  const links = titles.map((title) => {
    const target = title.toLowerCase();
    return h("a", { href: `#/${target}`, ariaCurrent: String(target.startsWith(page)) }, title);
  });
  fill(nav, links);
  fill(
    corner,
    h("span", "", account.admin ? "admin" : account.tenant.name),
    h("button", { onclick: signOut }, "Sign out"),
  );
}

function signOut() {
  session.close();
  fill(nav);
  fill(corner);
  show();
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  if (location.hash.startsWith("#token=")) {
    session.open(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/jobs");
  }
  if (!session.token()) return main.replaceChildren(signInPage(show));
  const [, page = "jobs", argument = ""] = location.hash.split("/");
  try {
    /** @type {Account} */
    const account = await json("account", { signal });
    drawHeader(account, page);
    const content = await (PAGES.get(page) ?? jobsPage)({ account, argument, signal });
    if (!signal.aborted) main.replaceChildren(h("div", "stack", content));
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) signOut();
    else if (!signal.aborted) main.replaceChildren(problem(error));
  }
}

addEventListener("hashchange", show);
show();
