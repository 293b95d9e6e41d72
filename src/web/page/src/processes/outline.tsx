/** A Process to read: its facts, and its steps beside a picture of the flow. */

import { amount } from '../controls'
import type { Analysis, Definition, Step } from '../types'
import { type Word, t } from '../words'
import { FlowPicture } from './picture'

function Facts({ facts }: { facts: [Word, string | number | null][] }) {
  const given = facts.filter(([, value]) => value !== null && value !== '')
  return <dl>{given.map(([label, value]) => <><dt>{t(label)}</dt><dd>{typeof value === 'number' ? amount(value) : value}</dd></>)}</dl>
}

export function Overview({ analysis, path }: { analysis: Analysis; path: string }) {
  const { definition } = analysis
  return (
    <div class="prose">
      <p>{analysis.description}</p>
      <Facts
        facts={[
          ['Name', analysis.name], ['Category', analysis.category], ['Complexity', analysis.complexity], ['Version', analysis.version],
          ['Phases', analysis.phases], ['Steps', analysis.steps], ['Gates', definition.steps.flatMap((step) => step.gates).length],
          ['Most step executions', definition.max_step_executions], ['Most tokens', definition.max_total_tokens],
          ['Guid', analysis.guid], ['Path', path],
        ]}
      />
    </div>
  )
}

function StepFacts({ step }: { step: Step }) {
  const gates = step.gates.map(({ name, type, min_score }) => `${name} (${type}${min_score === null ? '' : ` ≥ ${min_score}`})`)
  return (
    <div class="card">
      <h4>{step.name} <code class="muted">{step.id}</code></h4>
      <Facts
        facts={[
          ['Prompt', step.prompt.trim()], ['Acceptance criteria', step.acceptance_criteria.trim()], ['Gates', gates.join('\n')],
          ['Most reworks', gates.length ? step.max_rework : null], ['Artifacts', step.artifacts.map(({ name, path }) => path || name).join('\n')],
          ['Model', step.model], ['Expert', step.expert], ['Skills', step.skills.join(', ')],
        ]}
      />
    </div>
  )
}

export function Structure({ definition }: { definition: Definition }) {
  if (!definition.steps.length) return <p class="empty">{t('There are no steps.')}</p>
  return (
    <div class="structure">
      <FlowPicture definition={definition} />
      <div class="prose">
        {definition.phases.map((phase, index) => (
          <section>
            <h3>{phase.name}</h3>
            {phase.spec && <p class="muted">{phase.spec.trim()}</p>}
            {definition.steps.filter((step) => step.phase === index).map((step) => <StepFacts step={step} />)}
          </section>
        ))}
      </div>
    </div>
  )
}
