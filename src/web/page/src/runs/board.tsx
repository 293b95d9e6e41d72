/** One run: its phases and steps as they stand, and what a person can do about it. */

import { useState } from 'preact/hooks'
import { type Live, call, route, useLive } from '../api'
import { Badge, Field, Loaded, amount, ask, attempt, textOf } from '../controls'
import type { Attempt, Choice, Definition, Run } from '../types'
import { explainRun, t } from '../words'
import { AttemptView } from './attempt'

const HANDLER = 'abnormal_handler'

/** A decision counts only for the state that the person saw. */
function control(run: Run, action: Choice, more: object = {}): Promise<unknown> {
  return call('POST', route`runs/${run.id}`, { action, revision: action === 'stop' || action === 'pause' ? null : run.revision, ...more })
}

function choose(run: Run, choice: Choice): Promise<unknown> {
  if (choice === 'reject') {
    const body = <Field label={t('What must change?')}><textarea name="reason" rows={4} /></Field>
    const reject = (form: FormData) => control(run, choice, { reason: textOf(form, 'reason') || null })
    return ask({ title: t('reject'), body, actions: [{ label: t('reject'), run: reject }] })
  }
  if (choice !== 'stop') return control(run, choice)
  const actions = [{ label: t('stop'), isDangerous: true, run: () => control(run, choice) }]
  return ask({ title: t('stop'), body: <p>{t('The step ends at once. Its changes so far stay in the workspace.')}</p>, actions })
}

function askToDelete(run: Run): Promise<void> {
  const remove = async () => {
    await call('DELETE', route`runs/${run.id}`)
    location.hash = '#/runs'
  }
  const body = <p>{t('Its reports and patches are deleted. The workspace is left alone.')}</p>
  return ask({ title: `${t('Delete')} ${run.id}`, body, actions: [{ label: t('Delete'), isDangerous: true, run: remove }] })
}

function Card({ name, attempts, isChosen, onChoose }: { name: string; attempts: Attempt[]; isChosen: boolean; onChoose: () => void }) {
  const last = attempts.at(-1)
  const tokens = attempts.reduce((sum, { usage, gate_usage }) => sum + usage.total_tokens + gate_usage.total_tokens, 0)
  const rework = attempts.filter(({ status }) => status === 'gate_failed').length
  return (
    <button class="card step" aria-pressed={isChosen} onClick={onChoose}>
      <strong>{name}</strong>
      <Badge word={last?.status ?? 'pending'} />
      {last && <span class="muted">{t('Attempts')} {attempts.length} · {t('Rework')} {rework} · {t('Tokens')} {amount(tokens)}</span>}
    </button>
  )
}

function Steps({ run, live, definition }: { run: Run; live: Live<Run>; definition: Definition }) {
  const [picked, setPicked] = useState<string>()
  const chosen = picked ?? run.attempts.at(-1)?.step ?? run.step
  // An unmount can pause a run between two of a step's gates.
  const asPaused = (one: Attempt): Attempt => (one.status === 'running' && run.status === 'paused' ? { ...one, status: 'paused' } : one)
  const attemptsOf = (step: string) => run.attempts.filter((one) => one.step === step).map(asPaused)
  const card = (id: string, name: string) => <Card key={id} name={name} attempts={attemptsOf(id)} isChosen={id === chosen} onChoose={() => setPicked(id)} />
  const step = definition.steps.find(({ id }) => id === chosen)
  const canSteer = step && run.status !== 'running' && run.status !== 'queued'
  return (
    <>
      <div class="board">
        {definition.phases.map((phase, index) => (
          <section>
            <h3>{phase.name}</h3>
            {definition.steps.filter((one) => one.phase === index).map(({ id, name }) => card(id, name))}
          </section>
        ))}
        {attemptsOf(HANDLER).length > 0 && <section><h3>{t('If the run ends early')}</h3>{card(HANDLER, HANDLER)}</section>}
      </div>
      <div class="bar">
        <h2>{step?.name ?? chosen}</h2>
        {canSteer && <button onClick={attempt(() => control(run, 'retry', { step: chosen }), live)}>{t('Run from this step')}</button>}
      </div>
      {attemptsOf(chosen).toReversed().map((one, index) => <AttemptView key={one.folder} run={run.id} attempt={one} isLatest={index === 0} />)}
    </>
  )
}

export function Board({ id }: { id: string }) {
  const live = useLive<Run>(route`runs/${id}`, 500)
  const frozen = useLive<{ input: string; definition: Definition }>(route`runs/${id}/process`, 0).value
  const view = (run: Run) => (
    <>
      <div class="bar">
        <h1>{run.title} <Badge word={run.status} /> {run.pausing && <Badge word="pausing" />}</h1>
        {run.choices.map((choice) => (
          <button key={choice} class={choice === 'approve' || choice === 'resume' ? 'primary' : ''} onClick={attempt(() => choose(run, choice), live)}>{t(choice)}</button>
        ))}
        {run.ending && <button onClick={attempt(() => askToDelete(run))}>{t('Delete')}</button>}
      </div>
      <p class="muted">{run.id} · {run.process} · <span title={run.workspace}>{t('Workspace')} {run.lease?.branch ?? run.workspace.split('/').at(-1)}</span> · {t('Tokens')} {amount(run.usage.total_tokens)}</p>
      {run.message && <p class={run.status === 'failed' ? 'problem' : 'message'} role="status">{explainRun(run)}</p>}
      {frozen && frozen.input.trim() !== run.title && frozen.input && <details><summary>{t('Input')}</summary><pre>{frozen.input}</pre></details>}
      {frozen && <Steps run={run} live={live} definition={frozen.definition} />}
    </>
  )
  return <section class="open scrolling"><Loaded live={live}>{view}</Loaded></section>
}
