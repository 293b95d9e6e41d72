/** The frame of the page, and which view its address names. */

import { render } from 'preact'
import { useLayoutEffect, useState } from 'preact/hooks'
import { Leases } from './leases'
import { Processes } from './processes/library'
import { Roots } from './roots'
import { Runs } from './runs/list'
import { language, t } from './words'
import './style.css'

const VIEWS = { roots: 'Roots', leases: 'Leases', processes: 'Processes', runs: 'Runs' } as const
const PREFERS_DARK = matchMedia('(prefers-color-scheme: dark)')

function theme(): string {
  return localStorage.getItem('theme') ?? (PREFERS_DARK.matches ? 'dark' : 'light')
}

function Page() {
  const [, setVersion] = useState(0)
  const redraw = () => setVersion((version) => version + 1)
  useLayoutEffect(() => {
    addEventListener('hashchange', redraw)
    PREFERS_DARK.addEventListener('change', redraw)
  }, [])
  useLayoutEffect(() => {
    document.documentElement.lang = language()
    document.documentElement.dataset.theme = theme()
  })
  const choose = (key: string, value: string) => () => {
    localStorage.setItem(key, value)
    redraw()
  }
  const [, name, id = ''] = location.hash.split('/')
  const [view, chosen] = [Object.hasOwn(VIEWS, name) ? name : 'roots', new URLSearchParams(`id=${id}`).get('id') ?? '']
  const [isDark, isChinese] = [theme() === 'dark', language() === 'zh']
  return (
    <>
      <header>
        <strong>dsh-vfs</strong>
        <nav>
          {Object.entries(VIEWS).map(([key, word]) => <a href={`#/${key}`} aria-current={key === view ? 'page' : undefined}>{t(word)}</a>)}
        </nav>
        <button class="quiet" onClick={choose('language', isChinese ? 'en' : 'zh')}>{isChinese ? 'English' : '中文'}</button>
        <button class="quiet" onClick={choose('theme', isDark ? 'light' : 'dark')}>{t(isDark ? 'Light' : 'Dark')}</button>
      </header>
      <main key={language()}>
        {view === 'roots' && <Roots />}
        {view === 'leases' && <Leases />}
        {view === 'processes' && <Processes id={chosen} />}
        {view === 'runs' && <Runs id={chosen} />}
      </main>
    </>
  )
}

render(<Page />, document.getElementById('page')!)
