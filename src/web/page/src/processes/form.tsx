/** The form. It keeps no state but the YAML text, so the two cannot drift apart. */

import { useId, useMemo, useRef, useState } from 'preact/hooks'
import { call } from '../api'
import { Field, notify } from '../controls'
import { t } from '../words'
import { type Path, append, at, move, prune, read, set } from './document'
import type { Draft } from './draft'
import { GROUPS, type Key, type List, PHASES } from './fields'

interface Sheet {
  data: unknown
  /** Of the phases and the steps. */
  ids: string[]
  isReadOnly: boolean
  /** Returns whether it could. */
  edit: (change: (text: string) => string) => boolean
  renameStep: (from: string, to: string) => Promise<void>
}

function itemsOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : []
}

function valueOf(kind: Key['kind'], typed: string): unknown {
  if (kind === 'names') return typed.split(/[,，]/).map((name) => name.trim()).filter(Boolean)
  if (kind === 'number') return typed === '' ? null : Number(typed)
  return typed
}

function Input({ sheet, path, spec }: { sheet: Sheet; path: Path; spec: Key }) {
  const listId = useId()
  // While a field has the focus it shows what was typed, such as a comma that means nothing yet.
  const [typed, setTyped] = useState<string>()
  const stored = at(sheet.data, path)
  const shown = Array.isArray(stored) ? stored.join(', ') : String(stored ?? '')
  const isRenaming = spec.kind === 'step-id' && typeof stored === 'string' && stored.trim() !== ''
  const suggestions = spec.kind === 'jump' ? ['next', 'end', 'break', ...sheet.ids] : spec.suggestions
  const common = {
    value: typed ?? shown,
    readOnly: sheet.isReadOnly,
    onInput: (event: Event) => {
      const { value } = event.currentTarget as HTMLInputElement
      setTyped(value)
      if (!isRenaming) sheet.edit((text) => set(text, path, valueOf(spec.kind, value)))
    },
    onBlur: async () => {
      if (isRenaming && typed !== undefined && typed !== shown) await sheet.renameStep(shown, typed).catch(notify)
      // Not before, so that a key that is typed anew keeps its place.
      if (!isRenaming && typed === '') sheet.edit((text) => prune(text, path))
      setTyped(undefined)
    },
  }
  return (
    <Field label={t(spec.label)} isWide={spec.kind === 'prose'}>
      {spec.kind === 'prose'
        ? <textarea {...common} rows={Math.min(12, shown.split('\n').length + 1)} />
        : <input {...common} type={spec.kind === 'number' ? 'number' : 'text'} list={suggestions && listId} spellcheck={false} />}
      {suggestions && <datalist id={listId}>{suggestions.map((value) => <option value={value} />)}</datalist>}
    </Field>
  )
}

function Inputs({ sheet, path, keys }: { sheet: Sheet; path: Path; keys: Key[] }) {
  return <div class="fields">{keys.map((spec) => <Input sheet={sheet} path={[...path, spec.key]} spec={spec} />)}</div>
}

interface Place {
  index: number
  count: number
  onMove: (to?: number) => void
}

function Item({ sheet, list, path, index, count, onMove }: { sheet: Sheet; list: List; path: Path } & Place) {
  const [isOpen, setOpen] = useState(count === 1 || !list.lists)
  const own = [...path, index]
  const moveTo = (to?: number) => () => onMove(to)
  return (
    <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{String(at(sheet.data, [...own, 'name']) || at(sheet.data, [...own, 'id']) || index + 1)}</summary>
      {isOpen && (
        <>
          <Inputs sheet={sheet} path={own} keys={list.keys} />
          {list.lists?.map((inner) => <Items sheet={sheet} list={inner} around={own} />)}
          <div class="bar end" hidden={sheet.isReadOnly}>
            <button aria-label={t('Move up')} disabled={index === 0} onClick={moveTo(index - 1)}>↑</button>
            <button aria-label={t('Move down')} disabled={index === count - 1} onClick={moveTo(index + 1)}>↓</button>
            <button onClick={moveTo()}>{t('Remove')}</button>
          </div>
        </>
      )}
    </details>
  )
}

function Items({ sheet, list, around }: { sheet: Sheet; list: List; around: Path }) {
  const path = [...around, list.key]
  const value = at(sheet.data, path)
  // These move with the items, so that what is open or has the focus stays the same item.
  const keys = useRef<symbol[]>([]).current
  function moveItem(from: number, to?: number) {
    if (!sheet.edit((text) => move(text, path, from, to))) return
    const moved = keys.splice(from, 1)
    if (to !== undefined) keys.splice(to, 0, ...moved)
  }
  // An old file names its one template with a bare string.
  if (typeof value === 'string') return <Inputs sheet={sheet} path={around} keys={[{ key: list.key, label: list.label }]} />
  function add() {
    const name = (number: number) => `${list === PHASES ? 'phase' : 'step'}-${number}`
    let number = itemsOf(value).length + 1
    while (sheet.ids.includes(name(number))) number++
    sheet.edit((text) => append(text, path, list.fresh(name(number))))
  }
  return (
    <section aria-label={t(list.label)}>
      <div class="bar">
        <h3>{t(list.label)} <small>{itemsOf(value).length}</small></h3>
        <button hidden={sheet.isReadOnly} onClick={add}>{t(list.add)}</button>
      </div>
      {itemsOf(value).map((_, index, all) => (
        <Item key={(keys[index] ??= Symbol())} sheet={sheet} list={list} path={path} index={index} count={all.length} onMove={(to) => moveItem(index, to)} />
      ))}
    </section>
  )
}

export function Form({ draft, isReadOnly }: { draft: Draft; isReadOnly: boolean }) {
  const data = useMemo(() => read(draft.text), [draft.text])
  if (typeof data !== 'object' || Array.isArray(data)) return <p class="empty">{t('Mend the YAML first.')}</p>
  const phases = itemsOf(at(data, ['phases']))
  const sheet: Sheet = {
    data,
    isReadOnly,
    ids: [...phases.flatMap((phase) => itemsOf(at(phase, ['links']))), ...phases].map((item) => String(at(item, ['id']))),
    edit: (change) => {
      try {
        draft.change(change(draft.text))
        return true
      } catch {
        notify(new Error(t('This part is shared through an alias. Change it in the YAML.')))
        return false
      }
    },
    renameStep: (from, to) => draft.rewrite((yaml) => call('POST', 'rename-step', { yaml, from, to })),
  }
  return (
    <div class="form">
      {GROUPS.map(({ key, label, keys }) => (
        <section aria-label={t(label)}>
          <h3>{t(label)}</h3>
          <Inputs sheet={sheet} path={[key]} keys={keys} />
        </section>
      ))}
      <Items sheet={sheet} list={PHASES} around={[]} />
    </div>
  )
}
