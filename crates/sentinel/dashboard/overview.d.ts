// What a sentinel sends, as ../src/monitoring/overview.rs writes it.

interface Overview {
  version: string;
  unix_ms: number;
  /** The sentinel is part of a majority that has a leader. */
  can_decide: boolean;
  sentinels: Seat[];
  cluster: string | null;
  shards: Shard[];
  spares: Member[];
  migrations: Migration[];
  events: ClusterEvent[];
  samples: Sample[];
}

interface Seat {
  address: string;
  is_me: boolean;
  is_heard: boolean;
  is_leader: boolean;
}

interface SlotRange {
  first: number;
  last: number;
}

interface Shard {
  name: string;
  epoch: number;
  slots: SlotRange[];
  /** Why it has no master. */
  waiting: string | null;
  /** The master, then the replicas. */
  nodes: [Member, ...Member[]];
}

interface Member {
  address: string;
  state: "serving" | "in-sync" | "catching-up" | "restarted" | "spare" | "silent" | "down";
  lag: number | null;
  keys: number | null;
  rate: number | null;
  clients: number | null;
  memory: number | null;
  memory_limit: number | null;
}

interface Migration {
  number: number;
  attempt: number;
  from: string;
  to: string;
  slots: SlotRange[];
  is_running: boolean;
  setback: string | null;
  transfer: { keys: number; keys_sent: number; bytes_sent: number } | null;
}

interface ClusterEvent {
  number: number;
  unix_ms: number;
  kind: string;
  address: string | null;
  shard: string | null;
  epoch: number | null;
  /** Where the shard's master was before. */
  master: string | null;
  text: string;
}

interface Sample {
  unix_ms: number;
  /** In microseconds. */
  p50: number | null;
  p99: number | null;
  shards: Record<string, { rate: number | null; memory: number }>;
}

type Tone = "good" | "warn" | "bad" | "plain";
