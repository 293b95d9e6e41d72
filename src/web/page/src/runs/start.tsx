import { call, route } from '../api'
import { Check, Field, ask, textOf } from '../controls'
import { FolderField } from '../folders'
import type { ProcessRow, Root, Run } from '../types'
import { t } from '../words'

async function start(form: FormData): Promise<void> {
  const [process, workspace, input, model] = ['process', 'workspace', 'input', 'model'].map((name) => textOf(form, name))
  const run = await call<Run>('POST', 'runs', { process, workspace: workspace.trim(), input, model, worktree: form.has('worktree') })
  localStorage.setItem('workspace', workspace)
  location.hash = route`#/runs/${run.id}`
}

export async function askToStart(chosen?: string): Promise<void> {
  const [rows, templates, roots] = await Promise.all([
    call<ProcessRow[]>('GET', 'processes'),
    call<string[]>('GET', 'process-templates'),
    call<Root[]>('GET', 'roots'),
  ])
  const body = (
    <>
      <Field label={t('Process')}>
        <select name="process">
          {rows.filter((row) => !row.errors).map(({ id, display_name, name }) => <option value={id} selected={id === chosen}>{display_name || name} ({id})</option>)}
          {templates.map((name) => <option value={`template/${name}`}>{name} ({t('Template')})</option>)}
        </select>
      </Field>
      <Field label={t('What should be done?')}><textarea name="input" rows={5} autofocus /></Field>
      <FolderField name="workspace" label={t('Workspace')} initial={localStorage.getItem('workspace') ?? roots.find((root) => !root.read_only)?.path} />
      <Field label={t('Model')}><input name="model" placeholder={t('That of DSH')} /></Field>
      <Check name="worktree" label={t('Work in a lease of its own')} />
    </>
  )
  return ask({ title: t('Start a run'), body, actions: [{ label: t('Start'), run: start }] })
}
