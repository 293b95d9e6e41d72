import { route, useLive } from '../api'
import { Badge, Loaded, attempt, when } from '../controls'
import { Link, LinkList } from '../sidebar'
import type { RunHeading } from '../types'
import { t } from '../words'
import { Board } from './board'
import { askToStart } from './start'

export function Runs({ id }: { id: string }) {
  const live = useLive<RunHeading[]>('runs', 1000)
  const link = (run: RunHeading) => (
    <Link key={run.id} href={route`#/runs/${run.id}`} isCurrent={run.id === id} title={run.title} detail={`${when(run.created)} · ${run.process}`}>
      <Badge word={run.status} />
    </Link>
  )
  return (
    <div class="split">
      <aside>
        <div class="bar even"><button class="primary" onClick={attempt(() => askToStart(), live)}>{t('Start a run')}</button></div>
        <LinkList label={t('Runs')}>
          <Loaded live={live}>{(runs) => <><h2>{t('Runs')} <small>{runs.length}</small></h2>{runs.map(link)}</>}</Loaded>
        </LinkList>
      </aside>
      {id ? <Board key={id} id={id} /> : <p class="empty">{t('A run carries a Process out on DSH. Choose one, or start one.')}</p>}
    </div>
  )
}
