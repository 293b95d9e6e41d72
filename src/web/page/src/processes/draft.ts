/** The text that is being edited, and what the daemon says of it. */

import { useEffect, useState } from 'preact/hooks'
import { call } from '../api'
import { notify } from '../controls'
import type { Analysis, Process } from '../types'

const TYPING_PAUSE_MS = 150

interface Edited {
  text: string
  /** The version that it was made from. */
  base: Process
}

/** Unsaved texts outlast a change of view. */
const drafts = new Map<string, Edited>()
/** The latest rewrite, which a save waits for. */
let rewriting: Promise<unknown> = Promise.resolve()

addEventListener('beforeunload', (event) => drafts.size > 0 && event.preventDefault())

/** What an unsaved text was made from, which still shows it once its file is gone. */
export function baseOfDraft(id: string): Process | undefined {
  return drafts.get(id)?.base
}

/** Editors work on plain line feeds. */
function plain(file: string): string {
  return file.replace(/^\uFEFF/, '').replaceAll('\r\n', '\n')
}

function inTheFormOf(file: string, text: string): string {
  return (file.startsWith('\uFEFF') ? '\uFEFF' : '') + (file.includes('\r\n') ? text.replaceAll('\n', '\r\n') : text)
}

export interface Draft {
  text: string
  isDirty: boolean
  /** It can be a moment behind the text. */
  analysis: Analysis
  change: (text: string) => void
  /** A change that takes time. It is made again if the text has changed meanwhile. */
  rewrite: (change: (text: string) => Promise<string>) => Promise<void>
  discard: () => void
  /** The body of a save, as of the moment of the call. */
  toSave: () => Promise<{ yaml: string; base: string } | undefined>
  noteSaved: (saved: Process) => void
}

export function useDraft(process: Process): Draft {
  const [, setVersion] = useState(0)
  const [checked, setChecked] = useState<Analysis>()
  const [file, draft] = [process.yaml ?? '', drafts.get(process.id)]
  const set = (next?: Edited) => {
    if (next) drafts.set(process.id, next)
    else drafts.delete(process.id)
    setVersion((version) => version + 1)
  }
  const current = () => drafts.get(process.id)?.text ?? plain(file)
  const change = (text: string) => set(text === plain(file) ? undefined : { text, base: baseOfDraft(process.id) ?? process })
  async function rewrite(work: (text: string) => Promise<string>): Promise<void> {
    const before = current()
    const after = await work(before)
    return current() === before ? change(after) : rewrite(work)
  }
  useEffect(() => {
    if (!draft) return setChecked(undefined)
    let isCurrent = true
    const check = () => call<Analysis>('POST', 'validate-process', draft.text).then((found) => isCurrent && setChecked(found), notify)
    const timer = setTimeout(check, TYPING_PAUSE_MS)
    return () => {
      isCurrent = false
      clearTimeout(timer)
    }
  }, [draft?.text])
  return {
    text: current(),
    isDirty: Boolean(draft),
    analysis: (draft && checked) ?? process,
    change,
    rewrite: (work) => (rewriting = rewrite(work)),
    discard: () => set(),
    toSave: async () => {
      await rewriting.catch(() => {})
      const now = drafts.get(process.id)
      return now && { yaml: inTheFormOf(file, now.text), base: now.base.hash }
    },
    // Whatever was typed during the save stays.
    noteSaved: (saved) => {
      const text = drafts.get(process.id)?.text
      set(text === undefined || text === plain(saved.yaml ?? '') ? undefined : { text, base: saved })
    },
  }
}
