/** Every key of a Process, as the form shows it. What is valid is the daemon's to say. */

import type { Word } from '../words'

export interface Key {
  key: string
  label: Word
  kind?: 'prose' | 'number' | 'names' | 'jump' | 'step-id'
  suggestions?: string[]
}

export interface List {
  key: string
  label: Word
  add: Word
  keys: Key[]
  lists?: List[]
  /** A new item, given an id that nothing has. */
  fresh: (id: string) => object
}

const NAME: Key = { key: 'name', label: 'Name' }
const CRITERIA: Key = { key: 'acceptance_criteria', label: 'Acceptance criteria', kind: 'prose' }

export const GROUPS: { key: string; label: Word; keys: Key[] }[] = [
  {
    key: 'process',
    label: 'Process',
    keys: [
      NAME,
      { key: 'display_name', label: 'Display name' },
      { key: 'guid', label: 'Guid' },
      { key: 'category', label: 'Category' },
      { key: 'complexity', label: 'Complexity', suggestions: ['light', 'standard', 'complex'] },
      { key: 'version', label: 'Version' },
      { key: 'description', label: 'Description', kind: 'prose' },
    ],
  },
  {
    key: 'limits',
    label: 'Limits',
    keys: [
      { key: 'max_step_executions', label: 'Most step executions', kind: 'number' },
      { key: 'max_total_tokens', label: 'Most tokens', kind: 'number' },
    ],
  },
  {
    key: 'abnormal_handler',
    label: 'If the run ends early',
    keys: [
      { key: 'trigger_on', label: 'Triggers', kind: 'names', suggestions: ['failed, capped_step, capped_token'] },
      { key: 'prompt', label: 'Prompt', kind: 'prose' },
    ],
  },
]

const GATES: List = {
  key: 'gates',
  label: 'Gates',
  add: 'Add a gate',
  keys: [
    NAME,
    { key: 'type', label: 'Type', suggestions: ['ai_criteria_review', 'human_approval', 'artifact_present'] },
    { key: 'min_score', label: 'Lowest score', kind: 'number' },
    { key: 'timeout_secs', label: 'Time limit in seconds', kind: 'number' },
    { key: 'artifact', label: 'Artifact' },
    { key: 'criteria_ref', label: 'Criteria file' },
    { key: 'script', label: 'Script' },
  ],
  fresh: () => ({ name: 'review', type: 'ai_criteria_review', min_score: 70 }),
}

const ARTIFACTS: List = {
  key: 'expected_artifacts',
  label: 'Artifacts',
  add: 'Add an artifact',
  keys: [NAME, { key: 'type', label: 'Type', suggestions: ['file', 'text', 'url', 'json'] }, { key: 'path', label: 'Path' }, { key: 'locator', label: 'Locator' }],
  fresh: () => ({ name: 'result', type: 'file', path: 'result.md' }),
}

const TEMPLATES: List = {
  key: 'step_template',
  label: 'Templates',
  add: 'Add a template',
  keys: [NAME, { key: 'path', label: 'Path' }],
  fresh: () => ({ name: 'template' }),
}

const STEPS: List = {
  key: 'links',
  label: 'Steps',
  add: 'Add a step',
  keys: [
    { key: 'id', label: 'Id', kind: 'step-id' },
    NAME,
    { key: 'prompt', label: 'Prompt', kind: 'prose' },
    CRITERIA,
    { key: 'review_prompt', label: 'Review prompt', kind: 'prose' },
    { key: 'on_success', label: 'On success', kind: 'jump' },
    { key: 'on_gate_fail', label: 'If a gate fails', kind: 'jump' },
    { key: 'on_rating_fail', label: 'If a rating fails', kind: 'jump' },
    { key: 'max_rework', label: 'Most reworks', kind: 'number' },
    { key: 'model', label: 'Model' },
    { key: 'executor', label: 'Executor' },
    { key: 'expert_name', label: 'Expert' },
    { key: 'expert', label: 'Expert, as ntd names it' },
    { key: 'skills', label: 'Skills', kind: 'names' },
    { key: 'review_type', label: 'Review type', suggestions: ['ai', 'human', 'none'] },
  ],
  lists: [GATES, ARTIFACTS, TEMPLATES],
  fresh: (id) => ({ id, name: id, prompt: '{{requirement}}' }),
}

export const PHASES: List = {
  key: 'phases',
  label: 'Phases',
  add: 'Add a phase',
  keys: [{ key: 'id', label: 'Id' }, NAME, { key: 'spec_ref', label: 'Spec file' }, { key: 'spec', label: 'Spec', kind: 'prose' }, CRITERIA],
  lists: [STEPS],
  fresh: (id) => ({ id, name: id, links: [] }),
}
