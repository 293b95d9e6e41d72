/** A path that can be typed, or picked by walking the daemon's folders. */

import { useState } from 'preact/hooks'
import { route, useLive } from './api'
import { Field, Loaded } from './controls'
import type { Folders } from './types'
import { t } from './words'

function Browser({ start, onPick }: { start: string; onPick: (path: string) => void }) {
  const [path, setPath] = useState(start)
  const live = useLive<Folders>(route`folders?path=${path}`, 0)
  const entry = (label: string, target: string) => {
    const go = (event: MouseEvent) => {
      // The button is about to go, and the keyboard must not lose its place.
      ;(event.currentTarget as HTMLElement).closest<HTMLElement>('.browser')?.focus()
      setPath(target)
      onPick(target)
    }
    return <button type="button" class="quiet" onClick={go}>{label}</button>
  }
  return (
    <div class="browser" role="group" aria-label={t('Folders')} tabIndex={-1}>
      {live.error && entry('~', '~')}
      <Loaded live={live}>
        {({ path: here, parent, folders, is_cut }) => (
          <>
            <code class="muted">{here}</code>
            {parent && entry('↑ ..', parent)}
            {folders.map((name) => entry(`${name}/`, `${here.replace(/\/$/, '')}/${name}`))}
            {is_cut && <span class="muted">{t('There are more. Type the path.')}</span>}
          </>
        )}
      </Loaded>
    </div>
  )
}

export function FolderField({ name, label, initial = '' }: { name: string; label: string; initial?: string }) {
  const [path, setPath] = useState(initial)
  const [isBrowsing, setBrowsing] = useState(false)
  return (
    <>
      <div class="bar bottom">
        <Field label={label}>
          <input name={name} required value={path} spellcheck={false} onInput={(event) => setPath(event.currentTarget.value)} />
        </Field>
        <button type="button" aria-expanded={isBrowsing} onClick={() => setBrowsing(!isBrowsing)}>{t('Browse')}</button>
      </div>
      {isBrowsing && <Browser start={path || '~'} onPick={setPath} />}
    </>
  )
}
