/** What the control API answers, as far as the page reads it. */

export interface Root {
  name: string
  path: string
  status: 'ok' | 'missing'
  read_only: boolean
}

export interface AddedRoot extends Root {
  warnings: string[]
  refused_links: string[]
}

export interface Folders {
  path: string
  parent: string | null
  folders: string[]
  is_cut: boolean
}

export interface Lease {
  id: string
  slug: string
  root: string | null
  path: string
  branch: string
  owner: string
  created: string
}

export interface LiveLease extends Lease {
  status: 'clean' | 'changed' | 'missing'
  ahead: number
  changes: string[]
}

export interface RemovedLease extends Lease {
  removed: string
  restorable_until: string
}

export interface Header {
  name: string
  guid: string
  display_name: string
  description: string
  category: string
  complexity: string
  version: string
  phases: number
  steps: number
  hash: string
}

export type Library = 'my' | 'builtin'

export interface ProcessRow extends Header {
  id: string
  library: Library
  errors: number
  warnings: number
}

export interface Diagnostic {
  code: string
  message: string
  path: string
  line: number | null
  col?: number
  near_line?: number
}

export type Next = { step: number } | 'end' | 'break'

export interface Step {
  id: string
  name: string
  phase: number
  prompt: string
  acceptance_criteria: string
  model: string
  expert: string
  skills: string[]
  artifacts: { name: string; path: string }[]
  gates: { name: string; type: string; min_score: number | null }[]
  on_success: Next
  on_gate_fail: Next
  max_rework: number
}

export interface Definition {
  max_step_executions: number | null
  max_total_tokens: number | null
  phases: { id: string; name: string; spec: string }[]
  steps: Step[]
}

export interface Analysis extends Header {
  valid: boolean
  errors: Diagnostic[]
  warnings: Diagnostic[]
  definition: Definition
}

export interface Process extends Analysis {
  id: string
  mount_path: string
  yaml: string | null
}

export interface Usage {
  total_tokens: number
}

export interface RunHeading {
  id: string
  status: 'queued' | 'running' | 'paused' | 'awaiting' | 'done' | 'stopped' | 'failed'
  process: string
  title: string
  step: string
  created: string
  usage: Usage
}

export interface Attempt {
  step: string
  status: 'running' | 'awaiting' | 'done' | 'gate_failed' | 'failed' | 'skipped' | 'abandoned' | 'paused'
  folder: string
  rework: number
  usage: Usage
  gate_usage: Usage
  gates: { name: string; passed: boolean | null; score: number | null; min_score: number | null; reason: string }[]
  artifacts: { path: string; additions: number | null; deletions: number | null }[]
  artifacts_note: string | null
  error: string | null
}

export type Choice = 'pause' | 'resume' | 'stop' | 'retry' | 'skip' | 'approve' | 'reject'

export interface Run extends RunHeading {
  message: string | null
  pausing: boolean
  ending: string | null
  workspace: string
  lease: { branch: string } | null
  attempts: Attempt[]
  choices: Choice[]
  revision: string
  flow: { stage: string | { waiting?: string | object } }
}
