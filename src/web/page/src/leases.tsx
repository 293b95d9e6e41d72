import { Refusal, call, route, useLive } from './api'
import { Badge, Loaded, Table, ask, attempt, when } from './controls'
import type { Lease, LiveLease, RemovedLease } from './types'
import { t } from './words'

function act<T>(lease: Lease, verb: string, more: object = {}): Promise<T> {
  return call('POST', route`worktrees/${lease.slug.replaceAll('/', '+')}/${verb}`, { root: lease.root, ...more })
}

async function takeAway(lease: Lease, verb: string, more?: object): Promise<void> {
  const { kept, reasons } = await act<{ kept: boolean; reasons: string[] }>(lease, verb, more)
  if (kept) throw new Refusal('kept', t('It is kept, because it holds work or is in use.'), reasons)
}

function askToDiscard(lease: Lease, changes: string[] = []): Promise<void> {
  const body = (
    <>
      <p>{t('It goes with all its work, and can be restored for 7 days.')}</p>
      <ul>{changes.map((change) => <li>{change}</li>)}</ul>
    </>
  )
  const actions = [{ label: t('Discard'), isDangerous: true, run: () => takeAway(lease, 'remove', { discard: true }) }]
  return ask({ title: `${t('Discard')} ${lease.slug}`, body, actions })
}

export function Leases() {
  const live = useLive<Lease[]>('unexamined-worktrees', 2000)
  // This runs git in every lease, so the rows do not wait for it.
  const examined = new Map(useLive<LiveLease[]>('worktrees', 3000).value?.map((lease) => [lease.id, lease]))
  const removed = useLive<RemovedLease[]>('removed-worktrees', 5000)
  const liveRow = (lease: Lease) => (
    <tr key={lease.id}>
      <th class="wraps" title={lease.path}>{lease.slug}</th>
      <td class="wraps">{lease.root}</td>
      <td class="wraps">{lease.owner}</td>
      <td class="tight">{when(lease.created)}</td>
      <td><Badge word={examined.get(lease.id)?.status ?? 'Loading…'} /></td>
      <td class="wraps">{examined.get(lease.id)?.changes.map((change) => <div>{change}</div>)}</td>
      <td class="actions">
        <button onClick={attempt(() => takeAway(lease, 'release'), live, removed)}>{t('Release')}</button>
        <button onClick={attempt(() => askToDiscard(lease, examined.get(lease.id)?.changes), live, removed)}>{t('Discard')}</button>
      </td>
    </tr>
  )
  const removedRow = (lease: RemovedLease) => (
    <tr key={lease.id}>
      <th class="wraps">{lease.slug}</th>
      <td class="wraps">{lease.root}</td>
      <td class="tight">{when(lease.removed)}</td>
      <td class="tight">{when(lease.restorable_until)}</td>
      <td class="actions">
        <button onClick={attempt(() => act(lease, 'restore', { id: lease.id }), live, removed)}>{t('Restore')}</button>
      </td>
    </tr>
  )
  return (
    <section class="page">
      <div class="bar"><h1>{t('Leases')} <small>{live.value?.length}</small></h1></div>
      <Loaded live={live}>
        {(leases) => leases.length
          ? <Table columns={['Name', 'Root', 'Owner', 'Created', 'Status', 'Changes', 'Actions']}>{leases.map(liveRow)}</Table>
          : <p class="empty">{t('A lease is a git worktree for one agent. Agents and runs make them.')}</p>}
      </Loaded>
      {Boolean(removed.value?.length) && (
        <>
          <h2>{t('Removed')}</h2>
          <Table columns={['Name', 'Root', 'Removed', 'Restorable until', 'Actions']}>{removed.value?.map(removedRow)}</Table>
        </>
      )}
    </section>
  )
}
