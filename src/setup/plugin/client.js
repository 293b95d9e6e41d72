// The entry in the sidebar of DSH's web client, which opens the dsh-vfs page.
const browser = /** @type {any} */ (globalThis)

async function openPage() {
  // Opened before the wait, since a browser allows that only during the click.
  const tab = browser.open()
  const response = await fetch('/dsh-vfs/link', { method: 'POST' })
  const answer = await response.text()
  tab.opener = null
  if (response.ok) tab.location = answer
  else tab.document.body.textContent = answer
}

browser.__ModuleLoader__.load({
  id: 'dsh-vfs-plugin',
  /** @param {(name: string) => any} load */
  factory(load) {
    const { createElement } = load('react')
    const style = { flex: 1, padding: '8px 10px', border: 0, background: 'none', color: 'inherit', font: 'inherit', textAlign: 'left', cursor: 'pointer' }
    const Entry = (/** @type {{ wide: boolean }} */ { wide }) =>
      createElement('button', { type: 'button', title: 'dsh-vfs', style, onClick: openPage }, wide ? 'dsh-vfs ↗' : '↗')
    const slot = { name: 'sidebar.footer.action', id: 'dsh-vfs' }
    return {
      inject: ['slots'],
      apply: (/** @type {any} */ ctx) => void ctx.slots.inject(slot.name, () => ctx.slots.register(slot, Entry)),
    }
  },
})
