/** Both libraries, beside the Process that is open. */

import { useEffect, useState } from 'preact/hooks'
import { route, useLive } from '../api'
import { Badge, Loaded, attempt } from '../controls'
import { Link, LinkList } from '../sidebar'
import type { Library, ProcessRow } from '../types'
import { t } from '../words'
import { askForNew, askToGenerate, exportAll, filesOf, importFiles } from './actions'
import { OpenProcess } from './process'

function link(row: ProcessRow, id: string) {
  return (
    <Link key={row.id} href={route`#/processes/${row.id}`} isCurrent={row.id === id} title={row.display_name || row.name} detail={row.id.slice(row.library.length + 1)}>
      {row.errors > 0 ? <Badge word="error" count={row.errors} /> : row.warnings > 0 && <Badge word="warning" count={row.warnings} />}
    </Link>
  )
}

export function Processes({ id }: { id: string }) {
  const [search, setSearch] = useState('')
  const [isDragging, setDragging] = useState(false)
  const live = useLive<ProcessRow[]>(route`processes?text=${search}`, 2000)
  const [picked, setPicked] = useState<Library>()
  useEffect(() => setPicked(undefined), [id])
  const shelf = picked ?? (id.startsWith('builtin/') ? 'builtin' : 'my')
  const rowsOf = (library: Library) => live.value?.filter((row) => row.library === library) ?? []
  function hover(event: DragEvent) {
    if (!event.dataTransfer?.types.includes('Files')) return
    event.preventDefault()
    setDragging(event.type === 'dragover')
    if (event.type !== 'drop') return
    event.stopPropagation()
    const files = filesOf(event.dataTransfer)
    void attempt(async () => importFiles(await files), live)()
  }
  function pick() {
    const input = Object.assign(document.createElement('input'), { type: 'file', multiple: true, accept: '.yaml,.yml,.zip' })
    input.addEventListener('change', attempt(() => importFiles([...(input.files ?? [])].map((file) => [file.name, file])), live))
    input.click()
  }
  return (
    <div class={isDragging ? 'split dropping' : 'split'} onDragOver={hover} onDragLeave={hover} onDropCapture={hover}>
      <aside>
        <div class="bar even">
          <button class="primary" onClick={attempt(askForNew, live)}>{t('New')}</button>
          <button onClick={attempt(askToGenerate, live)}>{t('Generate')}</button>
          <button onClick={pick}>{t('Import')}</button>
          <button onClick={attempt(exportAll)}>{t('Export all')}</button>
        </div>
        <input type="search" aria-label={t('Search')} placeholder={t('Search')} value={search} onInput={(event) => setSearch(event.currentTarget.value)} />
        <div class="bar even tabs">
          {(['my', 'builtin'] as const).map((library) => (
            <button class="tab" aria-pressed={library === shelf} onClick={() => setPicked(library)}>{t(library)} <small>{rowsOf(library).length}</small></button>
          ))}
        </div>
        <LinkList label={t('Processes')}><Loaded live={live}>{() => rowsOf(shelf).map((row) => link(row, id))}</Loaded></LinkList>
      </aside>
      {id
        ? <OpenProcess key={id} id={id} library={live} />
        : <p class="empty">{t('A Process is a workflow in a YAML file. Choose one, make one, or drop YAML and ZIP files here.')}</p>}
    </div>
  )
}
