// The parts of the API's replies that the pages use. /v1/openapi.json has them whole.

type Counters = Record<string, number> & { user: Record<string, number> };

interface Page<T> { items: T[]; next: string | null }
interface Tenant { name: string; created_at: string; settings: { max_stored_bytes: number | null } }
interface Account { admin: boolean; tenant: Tenant; stored_bytes: number | null }
interface Resources { cores: number; memory: number }
interface ComponentInfo { digest: string; size: number; uploaded_at: string }
interface AttemptLog { attempt: string; task: string; text: string }
interface DepartedWorker { id: string; url: string; lost: boolean; last_heard_at: string }
interface PhaseStatus { phase: string; tasks: number; running: number; done: number; progress: number }

interface StoredFile { path: string; name: string; size: number; version: string | null }
interface FileEntry extends StoredFile { is_folder: boolean; modified_at: string | null }
interface OutputFile extends StoredFile { records: number }
interface OutputListing extends Page<OutputFile> {
  state: string;
  later_job: string | null;
  first_with_records: OutputFile | null;
}
interface PreviewRows {
  format: string;
  columns: { name: string; type: string }[];
  rows: (string | null)[][];
  has_more: boolean;
}

interface WorkerStatus {
  id: string;
  url: string;
  state: string;
  capacity: Resources;
  used: Resources;
  confinement: string;
}

interface StageStatus {
  name: string | null;
  inputs: string[];
  reads: number[];
  broadcasts: number[];
  output: string | null;
  provisional: boolean;
  reducers: number;
  reducers_follow_size: boolean;
  partitioner: string;
  combine: boolean;
  phases: PhaseStatus[];
  counters: Counters;
  reuse: { maps: number; reducers: number; reasons: string[] } | null;
  locality: { maps_with_hosts: number; local_maps: number } | null;
}

interface Failure {
  kind: { type: string };
  message: string;
  task: string | null;
  place: { type: "record"; file: string; offset: number } | { type: "key"; key: string } | null;
  record: string | null;
  stack: string | null;
}

interface JobStatus {
  id: string;
  tenant: string;
  name: string | null;
  state: string;
  waiting_for: string | null;
  compiling: boolean;
  plan_only: boolean;
  output: string;
  submitted_at: string;
  finished_at: string | null;
  stages: StageStatus[];
  counters: Counters;
  failure: Failure | null;
  warnings: string[];
  advice: string[];
}

interface NamedInput { paths: string[]; format?: string | null; encoding?: string | null; where?: string[] }

interface JobSpec {
  name: string | null;
  component: string | null;
  params: Record<string, string>;
  files: Record<string, string>;
  input: string[];
  input_format: string | null;
  encoding: string | null;
  where: string[];
  first: number | null;
  named_inputs: Record<string, NamedInput>;
  output: string;
  output_format: string | null;
  overwrite: boolean;
  plan_only: boolean;
  reducers: number | null;
  memory: number;
}

interface TenantShare {
  tenant: string;
  policy: { weight: number; guaranteed_share: number; max_share: number };
  share: number;
  running_jobs: number;
  queued_jobs: number;
  pending_containers: number;
}

interface Stretch { task: string; attempts: number; state: string; from: number; to: number }
interface SlowTask { task: string; worker: string; state: string; seconds: number; median_seconds: number; input_bytes: number }

interface PartitionSizes {
  stage: number;
  reducers: number;
  finished: number;
  total: number;
  median: number;
  largest: number;
  largest_task: string;
  bars: { partition: number; bytes: number }[];
}

interface Charts {
  seconds: number;
  workers: { worker: string; lanes: Stretch[][] }[];
  workers_left_out: number;
  partitions: PartitionSizes[];
  slowest: SlowTask[];
}

// The pages' own types.

interface VNode { type: unknown; props: unknown }
type Child = VNode | string | number | null | undefined | false | Child[];
type Api = import("./assets/api.js").Api;
type Route = import("./assets/router.js").Route;
type SubmitForm = import("./assets/submit-form.js").SubmitForm;
type EventOn<Target> = Event & { currentTarget: Target };

/** What a page is drawn from. */
interface Visit { api: Api; account: Account; route: Route; forms: import("./assets/submit-form.js").SubmitForms }

/** What `useLive` knows so far. Data is stale while the answer to a newer question is awaited. */
interface Live<T> { data?: T; error?: Error; isStale: boolean; refresh: () => void }

/** A file that the user has chosen. A reload loses its `file`, and it gets its `path` in the home when it is uploaded. */
interface Attachment {
  name: string;
  size: number;
  modified: number;
  folder: string;
  file?: File;
  path?: string;
  /** Whether a job may be reading it, because a submission got no answer. */
  mayBeInUse?: boolean;
}

/** The form's fields for one input or side file. */
interface Source { id: string; name: string; paths: string; format: string; encoding: string; where: string; uploads: Attachment[] }
interface Parameter { id: string; name: string; value: string }

/** All that the user has put into the form, as typed. */
interface Draft {
  /** At most one. */
  component: Attachment[];
  /** The stored component that runs unless another is chosen. */
  digest: string | null;
  name: string;
  input: Source;
  namedInputs: Source[];
  sideFiles: Source[];
  params: Parameter[];
  output: string;
  outputFormat: string;
  overwrite: boolean;
  planOnly: boolean;
  reducers: string;
  memory: string;
  more: string;
  /** It changes with each edit, so that only a repeat of the same submission attaches to its job. */
  idempotencyKey: string;
  /** Uploads that the user has taken out of the form, and that are yet to be deleted. */
  unwanted: string[];
}

// Newer browsers can carry a number through JSON without rounding it.
interface JSON { rawJSON?(text: string): unknown }
