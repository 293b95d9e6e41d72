/** The text that is being edited, and what the daemon says of it. */

import { useEffect, useState } from 'preact/hooks'
import { call } from '../api'
import { notify } from '../controls'
import type { Analysis, Process } from '../types'

const TYPING_PAUSE_MS = 150

/** Unsaved texts outlast a change of view. `base` is the version that one was made from. */
const drafts = new Map<string, { text: string; base: string }>()

addEventListener('beforeunload', (event) => drafts.size > 0 && event.preventDefault())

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
  discard: () => void
  /** The body of a save, as of the moment of the call. */
  toSave: () => { yaml: string; base: string } | undefined
  noteSaved: (saved: Process) => void
}

export function useDraft(process: Process): Draft {
  const [, setVersion] = useState(0)
  const [checked, setChecked] = useState<Analysis>()
  const [file, draft] = [process.yaml ?? '', drafts.get(process.id)]
  const set = (next?: { text: string; base: string }) => {
    if (next) drafts.set(process.id, next)
    else drafts.delete(process.id)
    setVersion((version) => version + 1)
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
    text: draft?.text ?? plain(file),
    isDirty: Boolean(draft),
    analysis: (draft && checked) ?? process,
    change: (text) => set(text === plain(file) ? undefined : { text, base: drafts.get(process.id)?.base ?? process.hash }),
    discard: () => set(),
    toSave: () => {
      const now = drafts.get(process.id)
      return now && { yaml: inTheFormOf(file, now.text), base: now.base }
    },
    // Whatever was typed during the save stays.
    noteSaved: (saved) => {
      const text = drafts.get(process.id)?.text
      set(text === undefined || text === plain(saved.yaml ?? '') ? undefined : { text, base: saved.hash })
    },
  }
}
