/** The YAML editor. Its diagnostics come from the daemon. */

import { defaultKeymap, history, historyKeymap } from '@codemirror/commands'
import { yaml } from '@codemirror/lang-yaml'
import { HighlightStyle, syntaxHighlighting } from '@codemirror/language'
import { lintGutter, setDiagnostics } from '@codemirror/lint'
import { searchKeymap } from '@codemirror/search'
import { Annotation, EditorState, type Text, Transaction } from '@codemirror/state'
import { EditorView, highlightActiveLine, keymap, lineNumbers } from '@codemirror/view'
import { tags } from '@lezer/highlight'
import { useLayoutEffect, useRef } from 'preact/hooks'
import type { Diagnostic } from '../types'
import { explain } from '../words'
import type { Draft } from './draft'

export interface Jump {
  line: number
  col: number
}

const FROM_OUTSIDE = Annotation.define<boolean>()

const COLOURS = HighlightStyle.define([
  { tag: tags.propertyName, color: 'var(--accent)' },
  { tag: tags.comment, color: 'var(--muted)', fontStyle: 'italic' },
  { tag: tags.string, color: 'var(--good)' },
  { tag: [tags.labelName, tags.typeName], color: 'var(--warn)' },
])

function rangeAt(text: Text, { line, col }: Jump): { from: number; to: number } {
  const { from, to } = text.line(Math.min(Math.max(line, 1), text.lines))
  return { from: Math.min(from + col - 1, to), to }
}

export function Editor({ draft, isReadOnly, jump }: { draft: Draft; isReadOnly: boolean; jump?: Jump }) {
  const place = useRef<HTMLDivElement>(null)
  const view = useRef<EditorView | null>(null)
  const change = useRef(draft.change)
  change.current = draft.change
  useLayoutEffect(() => {
    const onEdit = EditorView.updateListener.of(({ docChanged, state, transactions }) => {
      if (docChanged && !transactions.some((one) => one.annotation(FROM_OUTSIDE))) change.current(state.doc.toString())
    })
    const extensions = [
      [lintGutter(), lineNumbers(), history(), highlightActiveLine(), EditorView.lineWrapping],
      [yaml(), syntaxHighlighting(COLOURS), keymap.of([...defaultKeymap, ...historyKeymap, ...searchKeymap])],
      [EditorState.readOnly.of(isReadOnly), EditorView.contentAttributes.of({ 'aria-label': 'YAML', tabindex: '0' }), onEdit],
    ]
    view.current = new EditorView({ parent: place.current!, doc: draft.text, extensions })
    return () => view.current?.destroy()
  }, [isReadOnly])
  useLayoutEffect(() => {
    const { doc } = view.current!.state
    if (doc.toString() === draft.text) return
    // An undo must not take back what another program wrote.
    const annotations = [FROM_OUTSIDE.of(true), Transaction.addToHistory.of(false)]
    view.current!.dispatch({ changes: { from: 0, to: doc.length, insert: draft.text }, annotations })
  }, [draft.text])
  useLayoutEffect(() => {
    const { state } = view.current!
    const mark = (severity: 'error' | 'warning') => (found: Diagnostic) => {
      const range = rangeAt(state.doc, { line: found.line ?? found.near_line ?? 1, col: found.col ?? 1 })
      return { ...range, severity, message: explain(found) }
    }
    const { errors, warnings } = draft.analysis
    view.current!.dispatch(setDiagnostics(state, [...errors.map(mark('error')), ...warnings.map(mark('warning'))]))
  }, [draft.analysis])
  useLayoutEffect(() => {
    if (!jump) return
    const { from, to } = rangeAt(view.current!.state.doc, jump)
    view.current!.dispatch({ selection: { anchor: from, head: to }, effects: EditorView.scrollIntoView(from, { y: 'center' }) })
    view.current!.focus()
  }, [jump])
  return <div class="editor" ref={place} />
}
