// The parts of a job's page that come from its status.

import { count, counted, duration, size, words } from "./format.js";
import { graph } from "./job-graph.js";
import { logLink } from "./job-logs.js";
import { useNow } from "./live.js";
import { card, empty, meter, notice, table, tiles } from "./parts.js";
import { h, html } from "./ui.js";
import { inFormTerms } from "./wording.js";

/** The API's state, told apart where it would mislead. @param {JobStatus} job */
export function shownState({ state, plan_only: isPlan, compiling }) {
  if (state === "succeeded" && isPlan) return "planned";
  return compiling ? "compiling" : state;
}

/** The time from a job's submission to its end, or to now. @param {{job: JobStatus}} props */
export function Elapsed({ job }) {
  const now = useNow(!job.finished_at);
  return duration(((job.finished_at ? Date.parse(job.finished_at) : now) - Date.parse(job.submitted_at)) / 1000);
}

/** Whether what the job's tasks wrote has been thrown away. @param {JobStatus} job */
const isDiscarded = ({ state }) => state === "failed" || state === "cancelled";

/** @param {JobStatus} job */
export function notices(job) {
  const skipped = job.counters.skipped_records;
  const listed = job.state === "succeeded" ? " They are listed under _skipped/ in the output." : "";
  return [
    job.plan_only &&
      notice("planned", "Plan only", "This job works out its stages and splits. It runs no map, and writes no output."),
    job.compiling &&
      notice(
        "running",
        "Compiling",
        "A worker is compiling the component. It keeps the code, so later runs start sooner.",
      ),
    job.waiting_for && notice("queued", "Waiting for", inFormTerms(job.waiting_for)),
    skipped > 0 &&
      notice("warning skipped", "Skipped", `The job passed over ${counted(skipped, "bad record")}.${listed}`),
    job.warnings.map((text) => notice("warning", "Warning", inFormTerms(text))),
    job.advice.map((text) => notice("running", "Advice", inFormTerms(text))),
  ];
}

/** @param {JobStatus} job */
export function figures(job) {
  const { counters, stages } = job;
  const tasks = stages.flatMap((stage) => stage.phases).reduce((sum, phase) => sum + phase.tasks, 0);
  const inputRecords = counters.map_input_records - counters.intermediate_records;
  const written = counted(counters.output_records, "record") + (job.finished_at ? "" : ", not yet published");
  return tiles([
    ["Time", h(Elapsed, { job }), `${counted(tasks, "task")}, ${counted(stages.length, "stage")}`],
    ["Input", size(counters.input_bytes), counted(inputRecords, "record")],
    ["Shuffled", size(counters.shuffle_bytes), counted(counters.reduce_input_records, "pair")],
    isDiscarded(job) ? ["Output", "None", "nothing was published"] : ["Output", size(counters.output_bytes), written],
  ]);
}

/** @param {string} job @param {Failure} failure @param {Route} route */
export function failureCard(job, { kind, message, task, place, record, stack }, route) {
  /** @param {string} title @param {string | null} text */
  const block = (title, text) => text && html`<div><small>${title}</small><pre>${text}</pre></div>`;
  const where = place && (place.type === "record" ? `${place.file}:${place.offset}` : `key ${place.key}`);
  const replayable = task && /-(map|reduce)-/.test(task);
  return card(
    "Failure",
    html`<p>${kind.type === "guest" ? message : inFormTerms(message)}</p>`,
    block("Where", [task && `task ${task}`, where].filter(Boolean).join(", ")),
    block("Record", record),
    block("Stack", stack),
    replayable && block("To run it again on your machine", `shufflebox replay ${job} ${task}`),
    task && html`<div>${logLink(route, task, `See the log of ${task}`)}</div>`,
  );
}

/** @param {PhaseStatus} status */
function phaseRow({ phase, tasks, running, done, progress }) {
  return html`<div class="phase" key=${phase}>
    <span class="faint">${phase}</span>${meter(phase, progress)}
    <span class="number">
      ${count(done)} / ${count(tasks)}${running > 0 && html`<small>${count(running)} running</small>`}
    </span>
  </div>`;
}

/** @param {StageStatus} stage */
function connections({ inputs, reads, broadcasts, output, provisional }) {
  const sources = [...reads.map((index) => `stage ${index}`), ...inputs.map((name) => `input ${name}`)];
  return [
    `Reads ${sources.join(" and ")}`,
    broadcasts.length > 0 && `with ${broadcasts.map((index) => `stage ${index}`).join(" and ")} broadcast`,
    output !== null && (output ? `writes ${output}/` : "writes the output"),
    provisional && "may change with earlier stages' sizes",
  ]
    .filter(Boolean)
    .join(" · ");
}

/**
 * What a stage of an incremental job has reused, and why the rest runs.
 * @param {StageStatus} stage
 * @param {boolean} isPlan
 */
function reuseLine({ reuse, phases, reducers }, isPlan) {
  if (!reuse) return null;
  const maps = phases.find(({ phase }) => phase === "map")?.tasks ?? 0;
  const ofReducers = reducers > 0 && `, ${count(reuse.reducers)} of ${counted(reducers, "reducer")}`;
  const rest = reuse.reasons.length > 0 && `. The rest runs: ${inFormTerms(reuse.reasons.join("; "))}`;
  const verb = isPlan ? "Would reuse" : "Reused";
  return html`<small>${verb} ${count(reuse.maps)} of ${counted(maps, "map")}${ofReducers}${rest}</small>`;
}

/** @param {StageStatus} stage @param {number} index @param {boolean} isPlan */
function stageBlock(stage, index, isPlan) {
  const { name, reducers, partitioner, combine, phases } = stage;
  const reducerCount = stage.reducers_follow_size ? "reducers by size" : counted(reducers, "reducer");
  const traits = reducers ? [reducerCount, `${words(partitioner)} partitioner`, combine && "combiner"] : ["map only"];
  const planned = phases.map(({ phase, tasks }) => counted(tasks, `${phase} task`)).join(", ");
  return html`<div class="stack stage">
    <div class="row spread">
      <h3>Stage ${index}${name && `: ${name}`}</h3><small>${traits.filter(Boolean).join(" · ")}</small>
    </div>
    <small>${connections(stage)}</small>
    ${reuseLine(stage, isPlan)} ${isPlan ? planned && html`<p>Would run ${planned}.</p>` : phases.map(phaseRow)}
  </div>`;
}

/** @param {JobStatus} job */
export function stageCard(job) {
  const blocks = job.stages.map((stage, index) => stageBlock(stage, index, job.plan_only));
  const none = job.finished_at ? "The job ended before its stages were known." : "The job's stages are not known yet.";
  return card("Stages", blocks.length ? [graph(job), blocks] : empty(none));
}

/** @param {JobStatus} job */
export function counterCard(job) {
  const { user, ...builtIn } = job.counters;
  /** @param {string} title @param {string[][]} rows */
  const list = (title, rows) =>
    rows.length > 0 &&
    html`<div class="dense">
      ${table(rows, ([name]) => name, [
        [title, "", ([name]) => name],
        ["", "number", ([, value]) => value],
      ])}
    </div>`;
  /** @param {string} name */
  const label = (name) => words(name) + (name.startsWith("output_") && isDiscarded(job) ? ", discarded" : "");
  const ours = Object.entries(builtIn).filter(([, amount]) => amount > 0);
  return card(
    "Counters",
    list(
      "The job's own",
      Object.entries(user).map(([name, amount]) => [name, count(amount)]),
    ),
    list(
      "Built in",
      ours.map(([name, amount]) => [label(name), (name.endsWith("_bytes") ? size : count)(amount)]),
    ),
    ours.length === 0 && empty("Only tasks that succeed are counted."),
  );
}
