import { Refusal, call, route, useLive } from './api'
import { Badge, Check, Field, Loaded, Table, ask, attempt, notify, textOf } from './controls'
import { FolderField } from './folders'
import type { AddedRoot, Root } from './types'
import { t } from './words'

async function add(form: FormData): Promise<void> {
  const body = { path: textOf(form, 'path').trim(), name: textOf(form, 'name').trim() || null, read_only: form.has('read_only') }
  const { name, warnings, refused_links } = await call<AddedRoot>('POST', 'roots', body)
  const links = refused_links.length ? [`${t('Links that lead out of every root are refused:')} ${refused_links.slice(0, 5).join(', ')}`] : []
  if (warnings.length || links.length) notify(new Refusal('warning', name, [...warnings, ...links]))
}

function askToAdd(): Promise<void> {
  const body = (
    <>
      <FolderField name="path" label={t('Folder')} />
      <Field label={t('Name')}><input name="name" placeholder={t('From the folder')} /></Field>
      <Check name="read_only" label={t('Read-only')} />
    </>
  )
  return ask({ title: t('Add a root'), body, actions: [{ label: t('Add'), run: add }] })
}

function edit(root: Root, change: object): Promise<unknown> {
  return call('PATCH', route`roots/${root.name}`, change)
}

function askToRename(root: Root): Promise<void> {
  const body = <Field label={t('Name')}><input name="name" required defaultValue={root.name} /></Field>
  return ask({ title: t('Rename'), body, actions: [{ label: t('Rename'), run: (form) => edit(root, { name: textOf(form, 'name') }) }] })
}

function askToRemove(root: Root): Promise<void> {
  const actions = [{ label: t('Remove'), isDangerous: true, run: () => call('DELETE', route`roots/${root.name}`) }]
  return ask({ title: `${t('Remove')} ${root.name}`, body: <p>{t('It leaves the tree. Its folder is left alone.')}</p>, actions })
}

export function Roots() {
  const live = useLive<Root[]>('roots', 2000)
  const row = (root: Root, index: number, all: Root[]) => {
    const move = (by: number) => attempt(async () => all[index + by] && edit(root, { position: index + 1 + by }), live)
    return (
      <tr key={root.path}>
        <th class="wraps">{root.name}</th>
        <td><code>{root.path}</code></td>
        <td><Badge word={root.status} /></td>
        <td>
          <input type="checkbox" aria-label={t('Read-only')} checked={root.read_only} onChange={attempt(() => edit(root, { read_only: !root.read_only }), live)} />
          <span class="narrow" aria-hidden> {t('Read-only')}</span>
        </td>
        <td class="actions">
          <button aria-label={t('Move up')} aria-disabled={index === 0} onClick={move(-1)}>↑</button>
          <button aria-label={t('Move down')} aria-disabled={index === all.length - 1} onClick={move(1)}>↓</button>
          <button onClick={attempt(() => askToRename(root), live)}>{t('Rename')}</button>
          <button onClick={attempt(() => askToRemove(root), live)}>{t('Remove')}</button>
        </td>
      </tr>
    )
  }
  return (
    <section class="page">
      <div class="bar">
        <h1>{t('Roots')} <small>{live.value?.length}</small></h1>
        <button class="primary" onClick={attempt(askToAdd, live)}>{t('Add a root')}</button>
      </div>
      <Loaded live={live}>
        {(roots) => roots.length
          ? <Table columns={['Name', 'Folder', 'Status', 'Read-only', 'Actions']}>{roots.map(row)}</Table>
          : <p class="empty">{t('A root is a folder that agents can work in. Add your first one.')}</p>}
      </Loaded>
    </section>
  )
}
