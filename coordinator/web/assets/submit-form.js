// The state of the form that submits a job. It lies outside the page, so that typing outlasts Back and a reload, and
// a submission goes on and reports while the user looks elsewhere.
//
// A chosen file is uploaded once, however often the job is refused, and is deleted if it is taken out of the form.

import { Refusal, isMissing } from "./api.js";
import { Away } from "./connection.js";
import { router } from "./router.js";
import { FormError, blankDraft, sources, specOf, uploadPath } from "./submit-draft.js";
import { Observable, randomId } from "./ui.js";
import { explainRefusal } from "./wording.js";

/** One account's forms: the plain one, and one for each job that is being edited to run again. */
export class SubmitForms extends Observable {
  /** By the id of the job that each started from, which is empty for the plain one. @type {Map<string, SubmitForm>} */
  all = new Map();
  #owner;

  /** @param {Api} api @param {Account} account */
  constructor(api, { admin, tenant }) {
    super();
    this.api = api;
    this.#owner = `${admin} ${tenant.name} ${tenant.created_at}`;
    /** @type {{owner: string, drafts: [string, Draft][]} | null} */
    const saved = JSON.parse(sessionStorage.getItem("drafts") ?? "null");
    if (saved?.owner !== this.#owner) sessionStorage.removeItem("drafts");
    else for (const [from, draft] of saved.drafts) this.open(from, { ...blankDraft(), ...draft });
  }

  /** The form for `from`. If there is none yet, it starts as `draft`. @param {string} from @param {Draft} draft */
  open(from, draft) {
    const form = this.all.get(from) ?? new SubmitForm(this, from, draft);
    this.all.set(from, form);
    return form;
  }

  save() {
    // A submission that a sign-out has stopped must not leave its draft behind.
    if (this.api.hasEnded) return;
    const drafts = [...this.all].filter(([, form]) => !form.accepted).map(([from, form]) => [from, form.draft]);
    const withoutFiles = (/** @type {string} */ _, /** @type {unknown} */ value) =>
      value instanceof File ? undefined : value;
    try {
      sessionStorage.setItem("drafts", JSON.stringify({ owner: this.#owner, drafts }, withoutFiles));
    } catch {
      // A form too large to keep still works, but a reload must not bring back an older one.
      sessionStorage.removeItem("drafts");
    }
    this.changed();
  }

  /** @param {SubmitForm} form */
  close(form) {
    this.all.delete(form.from);
    this.save();
  }
}

/** One form: its draft, and how its submission stands. */
export class SubmitForm {
  /** Set while it is being submitted. @type {{text: string, fraction: number} | null} */
  progress = null;
  /** Why its last submission failed. @type {FormError | null} */
  error = null;
  /** Whether the user has seen that error. */
  isErrorSeen = false;
  /** The job that it became, while the user was on another page. @type {JobStatus | null} */
  accepted = null;
  #forms;
  #stop = new AbortController();

  /** @param {SubmitForms} forms @param {string} from @param {Draft} draft */
  constructor(forms, from, draft) {
    this.#forms = forms;
    this.from = from;
    this.draft = draft;
  }

  get isShown() {
    return router.route.page === "submit" && router.route.get("from") === this.from;
  }

  /** @param {() => unknown} change Changes the draft in place. */
  edit(change) {
    change();
    this.draft.idempotencyKey = randomId();
    this.#forms.save();
  }

  /**
   * Adds files to a field. Each replaces one of its name, or all if only one fits.
   * @param {Attachment[]} list
   * @param {File[]} files
   */
  attach(list, files, isSingle = false) {
    const folder = `uploads/${new Date().toISOString().replace(/:|\..*/g, "")}-${randomId().slice(0, 6)}`;
    for (const file of files) {
      const { name, size, lastModified: modified } = file;
      const same = list.find((old) => old.name === name && old.size === size && old.modified === modified);
      // It may be chosen again after a reload, and is then the same submission.
      if (same) same.file = file;
      else {
        this.detach(
          list,
          list.filter((old) => isSingle || old.name === name),
        );
        this.edit(() => list.push({ name, size, modified, folder, file }));
      }
    }
    this.#forms.save();
  }

  /** @param {Attachment[]} list @param {Attachment[]} attachments */
  detach(list, attachments) {
    this.edit(() => {
      this.draft.unwanted.push(...attachments.flatMap(({ path, mayBeInUse }) => (path && !mayBeInUse ? [path] : [])));
      list.splice(0, list.length, ...list.filter((attachment) => !attachments.includes(attachment)));
    });
    // What cannot be deleted now is tried again with the next submission.
    this.#deleteUnwanted().catch(() => {});
  }

  /** Empties the form, and deletes what it has uploaded. */
  discard() {
    for (const { uploads } of sources(this.draft)) this.detach(uploads, [...uploads]);
    this.error = null;
    this.edit(() => (this.draft = { ...blankDraft(), unwanted: this.draft.unwanted }));
    if (this.from) this.#forms.close(this);
  }

  stop() {
    this.#stop.abort();
  }

  async submit() {
    if (this.progress) return;
    [this.#stop, this.error] = [new AbortController(), null];
    const warn = (/** @type {Event} */ event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    try {
      const spec = specOf(this.draft);
      this.#report("Preparing", 0);
      await this.#deleteUnwanted();
      await this.#uploadAll();
      this.accepted = await this.#send(spec);
    } catch (error) {
      [this.error, this.isErrorSeen] = [this.#explain(error), this.isShown];
    }
    removeEventListener("beforeunload", warn);
    this.progress = null;
    this.#forms.save();
    if (this.accepted && this.isShown && !this.#forms.api.hasEnded) {
      this.#forms.close(this);
      router.go(`#/job/${this.accepted.id}`);
    }
  }

  /** @param {string} text @param {number} fraction */
  #report(text, fraction) {
    this.progress = { text, fraction };
    this.#forms.changed();
  }

  async #deleteUnwanted() {
    const { unwanted } = this.draft;
    for (const path of [...unwanted]) {
      await this.#forms.api.call("files", { method: "DELETE", query: { path } }).catch((error) => {
        if (!isMissing(error)) throw error;
      });
      unwanted.splice(0, unwanted.length, ...unwanted.filter((other) => other !== path));
    }
  }

  /** Whether an earlier submission's upload is still there. @param {Attachment} attachment */
  async #isStored({ path, size }) {
    if (!path) return false;
    try {
      /** @type {Page<FileEntry>} */
      const { items } = await this.#forms.api.json("files", { query: { path }, signal: this.#stop.signal });
      return items[0]?.size === size;
    } catch (error) {
      if (isMissing(error)) return false;
      throw error;
    }
  }

  async #uploadAll() {
    const pending = [];
    for (const attachment of sources(this.draft).flatMap(({ uploads }) => uploads)) {
      if (!(await this.#isStored(attachment))) pending.push(attachment);
    }
    const lost = [...this.draft.component, ...pending].find(({ file }) => !file);
    if (lost)
      throw new FormError(
        null,
        `Choose ${lost.name} again, or remove it: a browser forgets chosen files when it reloads.`,
      );

    const total = pending.reduce((sum, { size }) => sum + size, 0);
    let done = 0;
    for (const attachment of pending) {
      // It is noted first, since the file may be stored even if the answer is lost.
      attachment.path = uploadPath(attachment);
      this.#forms.save();
      const [body, query] = [/** @type {File} */ (attachment.file), { path: attachment.path }];
      await this.#forms.api.upload(
        "files/content",
        { method: "PUT", query, body, signal: this.#stop.signal },
        (fraction) => this.#report(`Uploading ${attachment.name}`, (done + fraction * attachment.size) / total),
      );
      done += attachment.size;
    }
  }

  /** @param {object} spec @returns {Promise<JobStatus>} */
  async #send(spec) {
    const body = new FormData();
    body.set("spec", JSON.stringify(spec));
    for (const { file } of this.draft.component) body.set("component", /** @type {File} */ (file));
    const unused = sources(this.draft).flatMap(({ uploads }) => uploads.filter(({ mayBeInUse }) => !mayBeInUse));
    for (const attachment of unused) attachment.mayBeInUse = true;
    this.#forms.save();
    try {
      const options = {
        method: "POST",
        body,
        headers: { "Idempotency-Key": this.draft.idempotencyKey },
        signal: this.#stop.signal,
      };
      const { text } = await this.#forms.api.upload("jobs", options, (fraction) =>
        this.#report(fraction < 1 ? "Sending the job" : "Listing the input", fraction),
      );
      return JSON.parse(text);
    } catch (error) {
      // 410 is for an upload that a restart has lost, whether or not it had made the job.
      const isRefused = error instanceof Refusal && error.status < 500 && error.status !== 410;
      if (isRefused) for (const attachment of unused) attachment.mayBeInUse = false;
      throw error;
    }
  }

  /** @param {unknown} error */
  #explain(error) {
    const again = "Submit again to go on: if the job got through, it will not run twice.";
    if (error instanceof FormError) return error;
    if (this.#stop.signal.aborted) return new FormError(null, `Stopped. ${again}`);
    if (error instanceof Away || (error instanceof Refusal && error.status === 410)) {
      return new FormError(null, `The connection broke before the submission was answered. ${again}`);
    }
    if (error instanceof Refusal) {
      const { field, message } = explainRefusal(error.message);
      return new FormError(field, message);
    }
    // Browsers report an unreadable file in several ways.
    return new FormError(null, `A chosen file cannot be read. If it has changed or moved, choose it again. (${error})`);
  }
}
