/** The pieces that every view uses: notices, dialogs, badges and fields. */

import { type ComponentChildren, render } from 'preact'
import { useLayoutEffect, useRef, useState } from 'preact/hooks'
import { type Live, Refusal } from './api'
import { type Word, language, t } from './words'

const NOTICE_MS = 5000

function Problem({ error }: { error: Error }) {
  const details = error instanceof Refusal ? error.details : []
  return (
    <div class="problem" role="alert">
      {error.message}
      {details.map((line) => <div class="detail">{line}</div>)}
    </div>
  )
}

/** An error stays until it is dismissed, or the next notice comes. */
export function notify(notice: string | Error): void {
  const place = document.getElementById('notice')!
  const dismiss = () => render(null, place)
  clearTimeout(Number(place.dataset.timer))
  if (typeof notice === 'string') place.dataset.timer = String(setTimeout(dismiss, NOTICE_MS))
  render(
    <div class="notice">
      {typeof notice === 'string' ? <div>{notice}</div> : <Problem error={notice} />}
      <button class="quiet" aria-label={t('Close')} onClick={dismiss}>×</button>
    </div>,
    place,
  )
}

/** Makes a handler that reports its own failure, and then refreshes what it may have changed. */
export function attempt(work: () => Promise<unknown>, ...changed: Live<unknown>[]): () => Promise<void> {
  return async () => {
    await work().catch(notify)
    await Promise.all(changed.map((live) => live.refresh()))
  }
}

/** Shows a route's answer once there is one, below the reason if it has stopped coming. */
export function Loaded<T>({ live, children }: { live: Live<T>; children: (value: T) => ComponentChildren }) {
  return (
    <>
      {live.error && <Problem error={live.error} />}
      {live.value === undefined ? !live.error && <p class="empty">{t('Loading…')}</p> : children(live.value)}
    </>
  )
}

interface Question {
  title: string
  body?: ComponentChildren
  /** It holds something that would be lost, so Escape leaves it open. */
  isPrecious?: boolean
  /** The first is the one that Enter presses. The dialog stays open if its work fails. */
  actions: { label: string; isDangerous?: boolean; run: (form: FormData) => unknown }[]
}

function Dialog({ title, body, actions, isPrecious, onClose }: Question & { onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null)
  const [error, setError] = useState<Error>()
  const [isBusy, setBusy] = useState(false)
  useLayoutEffect(() => dialog.current?.showModal(), [])
  async function submit(event: SubmitEvent) {
    event.preventDefault()
    const action = actions[Number((event.submitter as HTMLButtonElement | null)?.value ?? 0)]
    setBusy(true)
    try {
      await action.run(new FormData(event.target as HTMLFormElement))
      dialog.current?.close()
    } catch (failure) {
      setError(failure as Error)
    }
    setBusy(false)
  }
  return (
    <dialog ref={dialog} onClose={onClose} onKeyDown={(event) => isPrecious && event.key === 'Escape' && event.preventDefault()} aria-label={title}>
      <form onSubmit={submit}>
        <h2>{title}</h2>
        {body}
        {error && <Problem error={error} />}
        <div class="bar end">
          {isBusy && <span class="muted" role="status">{t('Working…')}</span>}
          <button type="button" onClick={() => dialog.current?.close()}>{t(actions.length ? 'Cancel' : 'Close')}</button>
          {actions.map(({ label, isDangerous }, index) => (
            <button value={index} disabled={isBusy} class={isDangerous ? 'danger' : 'primary'}>{label}</button>
          ))}
        </div>
      </form>
    </dialog>
  )
}

/** Resolves when the dialog has closed. */
export function ask(question: Question): Promise<void> {
  const place = document.body.appendChild(document.createElement('div'))
  return new Promise((resolve) => {
    const close = () => {
      render(null, place)
      place.remove()
      resolve()
    }
    render(<Dialog {...question} onClose={close} />, place)
  })
}

export function textOf(form: FormData, name: string): string {
  return String(form.get(name) ?? '')
}

export function Field({ label, isWide, children }: { label: string; isWide?: boolean; children: ComponentChildren }) {
  return (
    <label class={isWide ? 'field wide' : 'field'}>
      <span>{label}</span>
      {children}
    </label>
  )
}

export function Check({ name, label }: { name: string; label: string }) {
  return <label class="check"><input type="checkbox" name={name} /> {label}</label>
}

const TONES: Partial<Record<Word, string>> = {
  ok: 'good', clean: 'good', done: 'good', passed: 'good', valid: 'good',
  running: 'busy',
  changed: 'warn', awaiting: 'warn', paused: 'warn', warning: 'warn',
  missing: 'bad', failed: 'bad', gate_failed: 'bad', error: 'bad',
}

export function Badge({ word, count }: { word: Word; count?: number }) {
  return <span class={`badge ${TONES[word] ?? ''}`}>{t(word)}{count !== undefined && ` ${count}`}</span>
}

export function Table({ columns, children }: { columns: Word[]; children: ComponentChildren }) {
  return (
    <div class="table">
      <table>
        <thead><tr>{columns.map((column) => <th>{t(column)}</th>)}</tr></thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  )
}

const TIMES = new Map(['en', 'zh'].map((name) => [name, new Intl.DateTimeFormat(name, { dateStyle: 'medium', timeStyle: 'short' })]))

export function when(time: string): string {
  return TIMES.get(language())!.format(new Date(time))
}

export function amount(count: number): string {
  return count.toLocaleString('en')
}

export function download(name: string, content: Blob): void {
  const href = URL.createObjectURL(content)
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}
