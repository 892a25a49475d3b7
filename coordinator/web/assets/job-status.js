// The parts of a job's page that come from its status.

import { card, empty, h, meter, notice, table, tiles } from "./dom.js";
import { graph } from "./job-graph.js";
import { count, counted, elapsed, size } from "./format.js";

/** @param {JobStatus} job */
export function notices(job) {
  return [
    job.waiting_for && notice("queued", "Waiting for", job.waiting_for),
    job.warnings.map((text) => notice("warning", "Warning", text)),
    job.advice.map((text) => notice("running", "Advice", text)),
  ];
}

/** @param {JobStatus} job */
export function figures(job) {
  const { counters, stages } = job;
  const tasks = stages.flatMap((stage) => stage.phases).reduce((sum, phase) => sum + phase.tasks, 0);
  const inputRecords = counters.map_input_records - counters.intermediate_records;
  return tiles([
    ["Time", elapsed(job), `${counted(tasks, "task")}, ${counted(stages.length, "stage")}`],
    ["Input", size(counters.input_bytes), counted(inputRecords, "record")],
    ["Shuffled", size(counters.shuffle_bytes), counted(counters.reduce_input_records, "pair")],
    ["Output", size(counters.output_bytes), counted(counters.output_records, "record")],
  ]);
}

/** @param {string} job @param {Failure} failure */
export function failureCard(job, { message, task, place, record, stack }) {
  /** @param {string} title @param {string | null} text */
  const block = (title, text) => text && h("div", "", h("small", "", title), h("pre", "", text));
  const where = place && (place.type === "record" ? `${place.file}:${place.offset}` : `key ${place.key}`);
  const replayable = task && /-(map|reduce)-/.test(task);
  return card(
    "Failure",
    h("p", "", message),
    block("Where", [task && `task ${task}`, where].filter(Boolean).join(", ")),
    block("Record", record),
    block("Stack", stack),
    replayable && block("To run it again on your machine", `shufflebox replay ${job} ${task}`),
  );
}

/** @param {PhaseStatus} status */
function phaseRow({ phase, tasks, running, done, progress }) {
  const tally = h(
    "span",
    "number",
    `${count(done)} / ${count(tasks)}`,
    running > 0 && h("small", "", `${count(running)} running`),
  );
  return h("div", "phase", h("span", "faint", phase), meter(phase, progress), tally);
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

/** What a stage of an incremental job has reused, and why the rest runs. @param {StageStatus} stage */
function reuseLine({ reuse, phases, reducers }) {
  if (!reuse) return null;
  const maps = phases.find(({ phase }) => phase === "map")?.tasks ?? 0;
  const ofReducers = reducers > 0 && `, ${count(reuse.reducers)} of ${counted(reducers, "reducer")}`;
  const rest = reuse.reasons.length > 0 && `. The rest runs: ${reuse.reasons.join("; ")}`;
  return h("small", "", `Reused ${count(reuse.maps)} of ${counted(maps, "map")}`, ofReducers, rest);
}

/** @param {StageStatus} stage @param {number} index */
function stageBlock(stage, index) {
  const { name, reducers, partitioner, combine, phases } = stage;
  const reducerCount = stage.reducers_follow_size ? "reducers by size" : counted(reducers, "reducer");
  const traits = reducers ? [reducerCount, `${partitioner} partitioner`, combine && "combiner"] : ["map only"];
  const title = h(
    "div",
    "row spread",
    h("h3", "", `Stage ${index}`, name && `: ${name}`),
    h("small", "", traits.filter(Boolean).join(" · ")),
  );
  return h("div", "stack stage", title, h("small", "", connections(stage)), reuseLine(stage), phases.map(phaseRow));
}

/** @param {JobStatus} job */
export function stageCard({ stages }) {
  return card("Stages", stages.length ? [graph(stages), stages.map(stageBlock)] : empty("No worker has described the job."));
}

/** @param {Counters} counters */
export function counterCard({ user, ...builtIn }) {
  /** @param {string} title @param {[string, string][]} rows */
  const list = (title, rows) =>
    rows.length > 0 &&
    h(
      "div",
      "dense",
      table(rows, [
        [title, "", ([name]) => name],
        ["", "number", ([, value]) => value],
      ]),
    );
  const ours = Object.entries(builtIn).filter(([, amount]) => amount > 0);
  return card(
    "Counters",
    list(
      "The job's own",
      Object.entries(user).map(([name, amount]) => [name, count(amount)]),
    ),
    list(
      "Built in",
      ours.map(([name, amount]) => [name.replaceAll("_", " "), (name.endsWith("_bytes") ? size : count)(amount)]),
    ),
    ours.length === 0 && empty("Only tasks that succeed are counted."),
  );
}
