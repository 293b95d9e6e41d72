/** Making, moving and exchanging Processes. */

import { Refusal, call, request, route } from '../api'
import { Field, ask, download, textOf } from '../controls'
import type { Analysis, Process } from '../types'
import { t } from '../words'

type Named = [name: string, file: File]

interface Imported {
  name: string
  outcome: 'created' | 'overwritten' | 'unchanged' | 'exists' | 'invalid'
  error?: { message: string; details?: string[] }
}

async function open(saved: Promise<Process>): Promise<void> {
  location.hash = route`#/processes/${(await saved).id}`
}

function stemOf({ id }: Process): string {
  return id.replace(/^.*\/|\.ya?ml$/gi, '')
}

function nameField(initial = '') {
  return <Field label={t('Name')}><input name="name" required defaultValue={initial} /></Field>
}

export async function askForNew(): Promise<void> {
  const templates = await call<string[]>('GET', 'process-templates')
  const body = (
    <>
      {nameField()}
      <Field label={t('Template')}>
        <select name="template"><option value="">{t('Skeleton')}</option>{templates.map((name) => <option>{name}</option>)}</select>
      </Field>
    </>
  )
  const run = (form: FormData) => open(call('POST', route`processes/${textOf(form, 'name')}`, { action: 'new', template: textOf(form, 'template') || null }))
  return ask({ title: t('New Process'), body, actions: [{ label: t('Create'), run }] })
}

export function askToCopy(process: Process): Promise<void> {
  const run = (form: FormData) => open(call('POST', route`processes/${process.id}`, { action: 'copy', to: textOf(form, 'name') }))
  return ask({ title: t('Copy'), body: nameField(`${stemOf(process)}-copy`), actions: [{ label: t('Copy'), run }] })
}

export function askToRename(process: Process): Promise<void> {
  const body = (
    <>
      {nameField(stemOf(process))}
      <Field label={t('Display name')}><input name="display_name" defaultValue={process.display_name} /></Field>
    </>
  )
  const run = (form: FormData) => {
    const changed = (name: string, old: string) => (textOf(form, name) === old ? null : textOf(form, name))
    const change = { action: 'rename', to: changed('name', stemOf(process)), display_name: changed('display_name', process.display_name) }
    return open(call('POST', route`processes/${process.id}`, change))
  }
  return ask({ title: t('Rename'), body, actions: [{ label: t('Rename'), run }] })
}

export function askToDelete(process: Process, onDeleted: () => void): Promise<void> {
  const run = async () => {
    await call('DELETE', route`processes/${process.id}`)
    onDeleted()
    location.hash = '#/processes'
  }
  const body = <p>{t('It moves to the .trash folder of your library.')}</p>
  return ask({ title: `${t('Delete')} ${process.id}`, body, actions: [{ label: t('Delete'), isDangerous: true, run }] })
}

export async function exportOne({ id }: Process): Promise<void> {
  download(id.replace(/^.*\//, ''), await (await request('GET', route`process-files/${id}`)).blob())
}

export async function exportAll(): Promise<void> {
  download('processes.zip', await (await request('POST', 'export-processes', {})).blob())
}

async function filesAt(entry: FileSystemEntry): Promise<Named[]> {
  if (entry.name.startsWith('.')) return []
  if (entry.isFile) {
    const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject))
    return /\.ya?ml$/i.test(entry.name) ? [[entry.fullPath.slice(1), file]] : []
  }
  const [reader, found] = [(entry as FileSystemDirectoryEntry).createReader(), [] as Named[]]
  for (;;) {
    const some = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject))
    if (!some.length) return found
    found.push(...(await Promise.all(some.map(filesAt))).flat())
  }
}

/** It must be called while the drop is handled, after which the browser withdraws the items. */
export async function filesOf({ items }: DataTransfer): Promise<Named[]> {
  const each = [...items].map((item): Named[] | Promise<Named[]> => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()]
    if (entry?.isDirectory) return filesAt(entry)
    return file ? [[file.name, file]] : []
  })
  return (await Promise.all(each)).flat()
}

export async function importFiles(files: Named[], overwrite = false): Promise<void> {
  const results: Imported[] = []
  for (const [name, file] of files) {
    const refused = (error: Refusal): Imported[] => [{ name, outcome: 'invalid', error }]
    results.push(...(await call<Imported[]>('POST', route`import-processes?name=${name}&overwrite=${overwrite}`, file).catch(refused)))
  }
  const line = ({ name, outcome, error }: Imported) => (
    <li>
      <strong>{t(outcome)}</strong> <code>{name}</code>
      {outcome === 'invalid' && [error?.message, ...(error?.details ?? [])].map((text) => <div class="detail">{text}</div>)}
    </li>
  )
  const body = results.length ? <ul class="results">{results.map(line)}</ul> : <p>{t('There is no YAML file in that.')}</p>
  const again = { label: t('Overwrite'), isDangerous: true, run: () => void importFiles(files, true) }
  return ask({ title: t('Import'), body, actions: results.some(({ outcome }) => outcome === 'exists') ? [again] : [] })
}

function preview({ yaml, name }: Analysis & { yaml: string }): Promise<void> {
  const body = (
    <>
      {nameField(name)}
      <Field label="YAML"><textarea name="yaml" class="code" rows={18} spellcheck={false} defaultValue={yaml} /></Field>
    </>
  )
  const run = (form: FormData) => open(call('PUT', route`processes/${textOf(form, 'name')}`, { yaml: textOf(form, 'yaml') }))
  return ask({ title: t('Preview'), body, isPrecious: true, actions: [{ label: t('Save'), run }] })
}

export function askToGenerate(): Promise<void> {
  const body = (
    <>
      <Field label={t('What is the Process for?')}><textarea name="requirement" required rows={5} /></Field>
      <Field label={t('Complexity')}>
        <select name="complexity">
          {(['light', 'standard', 'complex'] as const).map((word) => <option value={word}>{t(word)}</option>)}
        </select>
      </Field>
    </>
  )
  const run = async (form: FormData) => void preview(await call('POST', 'generate-process', Object.fromEntries(form)))
  return ask({ title: t('Generate'), body, actions: [{ label: t('Generate'), run }] })
}
