/** One Process: its views, and saving it. */

import { useEffect, useRef, useState } from 'preact/hooks'
import { type Live, Refusal, call, route, useLive } from '../api'
import { Badge, Loaded, ask, attempt, notify } from '../controls'
import { askToStart } from '../runs/start'
import type { Diagnostic, Process } from '../types'
import { explain, t } from '../words'
import { askToCopy, askToDelete, askToRename, exportOne } from './actions'
import { type Draft, baseOfDraft, useDraft } from './draft'
import { Editor, type Jump } from './editor'
import { Form } from './form'
import { Overview, Structure } from './outline'

const TABS = ['Overview', 'Structure', 'Form', 'YAML'] as const

async function save(id: string, draft: Draft, live: Live<Process>, overwrite = false): Promise<void> {
  // A step's new id takes effect when its field is left.
  const field = document.activeElement
  if (field instanceof HTMLInputElement) field.dispatchEvent(new FocusEvent('blur'))
  const body = await draft.toSave()
  if (!body) return
  try {
    const saved = await call<Process>('PUT', route`processes/${id}`, { ...body, overwrite })
    await live.refresh()
    draft.noteSaved(saved)
    notify(t('Saved'))
  } catch (error) {
    if (!(error instanceof Refusal && ['conflict', 'not_found'].includes(error.code))) throw error
    const actions = [
      { label: t('Reload'), run: () => live.refresh().then(draft.discard) },
      { label: t('Overwrite'), isDangerous: true, run: () => save(id, draft, live, true) },
    ]
    const choice = <p>{t('Reload drops your edits. Overwrite replaces the other version, of which a copy is kept.')}</p>
    await ask({ title: t('The file has changed on disk'), body: choice, actions })
  }
}

function Diagnostics({ draft, onJump }: { draft: Draft; onJump: (jump: Jump) => void }) {
  const item = (severity: 'error' | 'warning') => (found: Diagnostic) => {
    const line = found.line ?? found.near_line
    return (
      <li>
        <button class="quiet" onClick={() => onJump({ line: line ?? 1, col: found.col ?? 1 })}>
          <Badge word={severity} /> {line && <strong>{t('Line')} {line}</strong>} {explain(found)} <code class="muted">{found.path}</code>
        </button>
      </li>
    )
  }
  const { errors, warnings } = draft.analysis
  return <ul class="diagnostics" aria-label={t('Diagnostics')}>{errors.map(item('error'))}{warnings.map(item('warning'))}</ul>
}

function Views({ process, live, library }: { process: Process; live: Live<Process>; library: Live<unknown> }) {
  const draft = useDraft(process)
  const [tab, setTab] = useState<(typeof TABS)[number]>(process.valid ? 'Overview' : 'YAML')
  const [jump, setJump] = useState<Jump>()
  const { analysis, isDirty } = draft
  const isMine = process.id.startsWith('my/')
  const isReadOnly = !isMine || process.yaml === null
  const isSaving = useRef(false)
  const saveNow = attempt(async () => {
    if (isSaving.current) return
    isSaving.current = true
    await save(process.id, draft, live).finally(() => (isSaving.current = false))
  }, library)
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== 's') return
      event.preventDefault()
      void saveNow()
    }
    addEventListener('keydown', onKey)
    return () => removeEventListener('keydown', onKey)
  })
  const show = (name: typeof tab, to?: Jump) => {
    setTab(name)
    setJump(to)
  }
  const needsSaved = { disabled: isDirty || !process.valid }
  return (
    <>
      <div class="bar">
        <h1>{analysis.display_name || analysis.name || process.id} <Badge word={analysis.valid ? 'valid' : 'error'} count={analysis.errors.length || undefined} /></h1>
        <button {...needsSaved} onClick={attempt(() => askToStart(process.id))}>{t('Run')}</button>
        <button {...needsSaved} onClick={attempt(() => askToCopy(process), library)}>{t('Copy')}</button>
        {isMine && <button {...needsSaved} onClick={attempt(() => askToRename(process), library)}>{t('Rename')}</button>}
        <button onClick={attempt(() => exportOne(process))}>{t('Export')}</button>
        {isMine && <button onClick={attempt(() => askToDelete(process, draft.discard), library)}>{t('Delete')}</button>}
      </div>
      <div class="bar tabs">
        <div>{TABS.map((name) => <button class="tab" aria-pressed={name === tab} onClick={() => show(name)}>{t(name)}</button>)}</div>
        {isDirty && <span class="muted">{t('Unsaved')}</span>}
        {isDirty && <button onClick={draft.discard}>{t('Revert')}</button>}
        {isReadOnly
          ? <Badge word="Read-only" />
          : <button class="primary" title="Ctrl+S" disabled={!isDirty || !analysis.valid} onClick={saveNow}>{t('Save')}</button>}
      </div>
      <div class="pane" tabIndex={tab === 'Form' || tab === 'YAML' ? undefined : 0}>
        {tab === 'Overview' && <Overview analysis={analysis} path={process.mount_path} />}
        {tab === 'Structure' && <Structure definition={analysis.definition} />}
        {tab === 'Form' && <Form draft={draft} isReadOnly={isReadOnly} />}
        {tab === 'YAML' && <Editor draft={draft} isReadOnly={isReadOnly} jump={jump} />}
      </div>
      <Diagnostics draft={draft} onJump={(to) => show('YAML', to)} />
    </>
  )
}

export function OpenProcess({ id, library }: { id: string; library: Live<unknown> }) {
  const found = useLive<Process>(route`processes/${id}`, 2000)
  const live = { ...found, value: found.value ?? (found.error && baseOfDraft(id)) }
  return <section class="open"><Loaded live={live}>{(process) => <Views process={process} live={live} library={library} />}</Loaded></section>
}
