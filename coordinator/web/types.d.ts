// The parts of the API's replies that the pages use. /v1/openapi.json has them whole.

type Child = Node | string | null | undefined | false | Child[];
type Counters = Record<string, number> & { user: Record<string, number> };

interface Page<T> { items: T[]; next: string | null }
interface Account { admin: boolean; tenant: { name: string } }
interface Resources { cores: number; memory: number }
interface FileEntry { path: string; name: string; size: number }
interface AttemptLog { attempt: string; task: string; text: string }
interface WorkerStatus { id: string; url: string; state: string; capacity: Resources; used: Resources }
interface PhaseStatus { phase: string; tasks: number; running: number; done: number; progress: number }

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
}

interface Failure {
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
  output: string;
  submitted_at: string;
  finished_at: string | null;
  stages: StageStatus[];
  counters: Counters;
  failure: Failure | null;
  warnings: string[];
  advice: string[];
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
interface PartitionSizes { stage: number; median: number; largest: number; bars: { partition: number; bytes: number }[] }

interface Charts {
  seconds: number;
  workers: { worker: string; lanes: Stretch[][] }[];
  workers_left_out: number;
  partitions: PartitionSizes[];
}

/** What a page is drawn from. The signal fires when the user leaves it. */
interface Visit { account: Account; argument: string; signal: AbortSignal }
