/** Calls to the control API, which the daemon lets through with this tab's secret. */

import { useCallback, useEffect, useRef, useState } from 'preact/hooks'
import { t } from './words'

export class Refusal extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly details: string[] = [],
  ) {
    super(message)
  }
}

// Only the answer to the one-time link holds it. Unlike a cookie, it goes to no other port.
const given = document.querySelector<HTMLMetaElement>('meta[name=secret]')?.content
if (given) {
  sessionStorage.setItem('secret', given)
  history.replaceState(null, '', `/${location.hash}`)
}

export async function request(method: string, route: string, body?: object | string): Promise<Response> {
  const isRaw = typeof body === 'string' || body instanceof Blob
  const headers = { Authorization: `Bearer ${sessionStorage.getItem('secret')}`, 'Content-Type': 'application/json' }
  const response = await fetch(`/api/${route}`, { method, headers, body: isRaw ? body : JSON.stringify(body) }).catch(() => {
    throw new Refusal('offline', t('The daemon does not answer. Run dsh-vfs ui for a new link.'))
  })
  if (response.ok) return response
  const { error } = await response.json()
  throw new Refusal(error.code, error.message, [...(error.details ?? []), ...(error.hint ? [error.hint] : [])])
}

export async function call<T>(method: string, route: string, body?: object | string): Promise<T> {
  return (await request(method, route, body)).json()
}

/** A template tag that keeps each value one segment of a route, or one value of a query. */
export function route(parts: TemplateStringsArray, ...values: (string | boolean)[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent))
}

export interface Live<T> {
  value?: T
  error?: Error
  refresh: () => Promise<void>
}

/** Keeps a route's answer current while the tab is visible. With a pause of 0 it is read once. */
export function useLive<T>(path: string, pauseMs: number, parse: (text: string) => T = JSON.parse): Live<T> {
  const [state, setState] = useState<{ path?: string; text?: string; value?: T; error?: Error }>({})
  const turns = useRef({ asked: 0, shown: 0 }).current
  const refresh = useCallback(async () => {
    const turn = ++turns.asked
    // Whoever awaits this needs an answer that is no older, and a later one may be slow.
    const show = (next: (old: typeof state) => typeof state) => {
      if (turn <= turns.shown) return
      turns.shown = turn
      setState(next)
    }
    try {
      const text = await (await request('GET', path)).text()
      const isSame = (old: typeof state) => old.path === path && old.text === text && !old.error
      show((old) => (isSame(old) ? old : { path, text, value: parse(text) }))
    } catch (error) {
      show((old) => ({ ...(old.path === path ? old : { path }), error: error as Error }))
    }
  }, [path])
  useEffect(() => {
    let timer = 0
    let isOver = false
    const poll = async (isFirst: boolean) => {
      const start = performance.now()
      if (isFirst || !document.hidden) await refresh()
      // A slow answer must not keep the daemon busy.
      if (pauseMs && !isOver) timer = setTimeout(() => poll(false), Math.max(pauseMs, 4 * (performance.now() - start)))
    }
    void poll(true)
    return () => {
      isOver = true
      turns.shown = turns.asked
      clearTimeout(timer)
    }
  }, [refresh, pauseMs])
  return state.path === path ? { value: state.value, error: state.error, refresh } : { refresh }
}
