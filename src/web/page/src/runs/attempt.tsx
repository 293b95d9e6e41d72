/** One attempt at a step: its output, verdicts and changes. */

import { useState } from 'preact/hooks'
import { route, useLive } from '../api'
import { Badge, Loaded, amount } from '../controls'
import type { Attempt } from '../types'
import { t } from '../words'

const MOST_LINES = 3000

function toneOf(line: string): string {
  if (/^(diff --git|index|--- |\+\+\+ |(new|deleted) file mode)/.test(line)) return line.startsWith('diff') ? 'file' : 'muted'
  return { '+': 'added', '-': 'removed', '@': 'hunk' }[line[0]] ?? ''
}

function Patch({ path }: { path: string }) {
  const live = useLive(path, 0, (text) => text.replace(/^GIT binary patch\n(?:(?!diff --git).*\n)*/gm, 'binary\n').trimEnd().split('\n'))
  return (
    <Loaded live={live}>
      {(lines) => lines.length > 1 && (
        <pre class="patch" tabIndex={0}>
          {lines.slice(0, MOST_LINES).map((line) => <div class={toneOf(line)}>{line || ' '}</div>)}
          {lines.length > MOST_LINES && <div class="file">{t('The rest is in changes.patch, under runs/ in the tree.')}</div>}
        </pre>
      )}
    </Loaded>
  )
}

function Text({ path, isLive }: { path: string; isLive: boolean }) {
  const live = useLive(path, isLive ? 500 : 0, String)
  return <Loaded live={live}>{(text) => <pre class="output" tabIndex={0}>{text || '…'}</pre>}</Loaded>
}

export function AttemptView({ run, attempt, isLatest }: { run: string; attempt: Attempt; isLatest: boolean }) {
  const [isOpen, setOpen] = useState(isLatest)
  const [showsPrompt, setShowsPrompt] = useState(false)
  const file = (name: string) => route`runs/${run}/steps/${attempt.folder}/${name}`
  const { usage, gate_usage, artifacts } = attempt
  const body = () => (
    <>
      {attempt.error && <p class="problem">{attempt.error}</p>}
      <Text path={file('output.md')} isLive={attempt.status === 'running'} />
      {attempt.gates.map(({ name, passed, score, min_score, reason }) => (
        <p class="verdict">
          <Badge word={passed === null ? 'awaiting' : passed ? 'passed' : 'failed'} /> <strong>{name}</strong>
          {score !== null && ` ${score} ${passed ? '≥' : '<'} ${min_score}`} <span class="muted">{reason}</span>
        </p>
      ))}
      <div class="artifacts" tabIndex={0} hidden={!artifacts.length}>
        {artifacts.map(({ path, additions, deletions }) => (
          <div><code>{path}</code> {additions !== null && <><span class="success">+{additions}</span> <span class="failure">−{deletions}</span></>}</div>
        ))}
      </div>
      {attempt.artifacts_note && <p class="muted">{attempt.artifacts_note}</p>}
      {artifacts.length > 0 && <Patch path={file('changes.patch')} />}
      <button class="quiet" aria-expanded={showsPrompt} onClick={() => setShowsPrompt(!showsPrompt)}>{t('Prompt')} {showsPrompt ? '▾' : '▸'}</button>
      {showsPrompt && <Text path={file('prompt.md')} isLive={false} />}
    </>
  )
  return (
    <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {attempt.folder} <Badge word={attempt.status} />{' '}
        <span class="muted">{t('Tokens')} {amount(usage.total_tokens)}{gate_usage.total_tokens > 0 && ` + ${amount(gate_usage.total_tokens)} ${t('in reviews')}`}</span>
      </summary>
      {isOpen && body()}
    </details>
  )
}
