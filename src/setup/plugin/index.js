// The DSH plugin. It only calls the control API, and DSH works as usual while that is down.
import { homedir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { ask } from './daemon.js'

/**
 * @typedef {{ cwd?: string, root?: string }} Scope
 * @typedef {{ slug: string, path: string, mount_path: string | null, branch: string, base: string }} Lease
 * @typedef {{ slug: string, kept: boolean, path: string | null, reasons: string[], hint: string | null }} Released
 * @typedef {(call: string, options?: Parameters<typeof ask>[2]) => Promise<any>} Ask
 */

export const name = 'dsh-vfs'

/** For calls that DSH must not wait long on. */
const PATIENCE = { ticks: 30, tickMs: 100 }
/** A refusal that is older than this explains no call. */
const RECENT_MS = 5000
const USAGE = 'create SLUG [--base REV] | list | remove SLUG [--discard], each with an optional --root NAME'

/**
 * It counts ticks, not time: while DSH is busy, as at its start, no answer can be read.
 * @type {(daemon: Ask, call: string) => Promise<any>}
 */
function askBriefly(daemon, call) {
  const late = new AbortController()
  let ticks = 0
  const timer = setInterval(() => ++ticks === PATIENCE.ticks && late.abort(), PATIENCE.tickMs)
  return daemon(call, { signal: late.signal }).finally(() => clearInterval(timer))
}

/** @param {Ask} daemon */
function leases(daemon) {
  /** @type {(slug: string, verb: string) => string} */
  const route = (slug, verb) => `POST /api/worktrees/${encodeURIComponent(slug.replaceAll('/', '+'))}/${verb}`
  return {
    /** @type {(slug: string, options?: Scope & { base?: string, owner?: string }) => Promise<Lease>} */
    acquire: (slug, options) => daemon('POST /api/worktrees', { body: { slug, cwd: process.cwd(), ...options } }),
    /** @type {(slug: string, scope?: Scope) => Promise<Released>} */
    release: (slug, scope) => daemon(route(slug, 'release'), { body: { cwd: process.cwd(), ...scope } }),
    /** @type {(slug: string, options: Scope & { discard?: boolean }) => Promise<Released>} */
    remove: (slug, options) => daemon(route(slug, 'remove'), { body: options, isFromTheUser: options.discard }),
    /** @type {(scope: Scope) => Promise<(Lease & { changes: string[] })[]>} */
    list: (scope) => daemon(`GET /api/worktrees?${new URLSearchParams(Object.entries(scope).filter(([, value]) => value))}`),
  }
}

/** @type {(worktree: ReturnType<typeof leases>, line: string, cwd?: string) => Promise<string>} */
async function runCommand(worktree, line, cwd) {
  const options = /** @type {const} */ ({ root: { type: 'string' }, base: { type: 'string' }, discard: { type: 'boolean' } })
  const { values, positionals } = parseArgs({ args: line.split(/\s+/).filter(Boolean), options, allowPositionals: true })
  const { root, base, discard } = /** @type {{ root?: string, base?: string, discard?: boolean }} */ (values)
  const [[verb, slug], scope] = [positionals, { cwd, root }]
  if (verb === 'list' && !slug) {
    const rows = (await worktree.list(scope)).map((it) => `${it.slug}: ${it.mount_path ?? it.path} (${it.changes.join('; ') || 'no changes'})`)
    return rows.join('\n') || 'There are no worktrees.'
  }
  if (verb === 'create' && positionals.length === 2) {
    const lease = await worktree.acquire(slug, { ...scope, base, owner: 'user' })
    return `${lease.slug} is at ${lease.mount_path ?? lease.path}, on the branch ${lease.branch}.`
  }
  if (verb === 'remove' && positionals.length === 2) {
    await worktree.remove(slug, { ...scope, discard })
    return `Removed ${slug}. \`dsh-vfs worktree restore ${slug}\` brings it back for 7 days.`
  }
  throw new Error(`Usage: /worktree ${USAGE}`)
}

/** The time of a refusal. Each explains one call. */
let lastExplained = ''

/** @type {(daemon: Ask, failure: string) => Promise<string | undefined>} */
async function reasonFor(daemon, failure) {
  const earliest = Date.now() - RECENT_MS
  /** @type {{ time: string, path: string, reason: string, details: string[], remedy: string }[]} */
  const refusals = await askBriefly(daemon, 'GET /api/refusals').catch(() => [])
  const found = refusals.find(({ time, path }) => Date.parse(time) > earliest && failure.includes(path))
  if (!found || found.time === lastExplained) return undefined
  lastExplained = found.time
  return [`\ndsh-vfs: ${found.reason}`, ...found.details, found.remedy].join('\n')
}

/**
 * The same fence as DSH's own API has, which can do more than the page can.
 * @type {(daemon: Ask, request: import('node:http').IncomingMessage, response: import('node:http').ServerResponse) => Promise<void>}
 */
async function openPage(daemon, { method, headers, socket }, response) {
  const isLocal = /^(127\.0\.0\.1|localhost):\d+$/.test(headers.host ?? '') && (socket.remoteAddress ?? '').endsWith('127.0.0.1')
  try {
    if (method !== 'POST' || !isLocal || headers.origin !== `http://${headers.host}`) throw new Error('Run `dsh-vfs ui` where DSH runs.')
    const { url } = await daemon('POST /api/ui', { isFromTheUser: true })
    response.writeHead(200, { 'Cache-Control': 'no-store' }).end(url)
  } catch (error) {
    response.writeHead(403).end(/** @type {Error} */ (error).message)
  }
}

/** @type {(ctx: any, config?: { state?: string, prompt?: boolean } | null) => Promise<void>} */
export async function apply(ctx, config) {
  // A row that was written by hand may have no config.
  const { DSH_VFS_HOME, DSH_HOME } = process.env
  const { state = DSH_VFS_HOME || join(DSH_HOME || join(homedir(), '.dsh'), 'vfs'), prompt = true } = config ?? {}
  /** @type {Ask} */
  const daemon = (call, options) => ask(state, call, options)
  const worktree = leases(daemon)
  // dsh-worktree has the same names, and DSH does not start if both claim them.
  const isRival = (/** @type {any} */ entry) => !entry.disabled && /(^|\/)dsh-worktree($|\/)/.test(entry.options.name)
  if (![...ctx.get('loader').entries()].some(isRival)) {
    ctx.provide('worktree', { acquire: worktree.acquire, release: worktree.release })
    const handler = (/** @type {any} */ { rawInput, agent }) =>
      runCommand(worktree, rawInput, agent.session.header.cwd).then(
        (text) => ({ kind: 'success', text }),
        (error) => ({ kind: 'error', text: error.message }),
      )
    const command = { name: 'worktree', description: 'Manage git worktrees', input: { hint: USAGE }, handler }
    ctx.inject(['commands'], (/** @type {any} */ { commands }) => void commands.register(command))
  }

  ctx.on('tools/post-execute', async (/** @type {unknown} */ _call, /** @type {any} */ result, /** @type {() => Promise<any>} */ next) => {
    const decision = await next()
    if (!result.isError || decision.kind !== 'accept') return decision
    /** @type {{ text?: string }[]} */
    const content = decision.content ?? result.content
    const text = await reasonFor(daemon, content.map((block) => block.text).join(''))
    return text ? { ...decision, content: [...content, { type: 'text', text }] } : decision
  })

  ctx.inject(['webServer'], (/** @type {any} */ scope) => {
    scope.effect(() => scope.webServer.register({ kind: 'exact', path: '/dsh-vfs/link', handler: openPage.bind(null, daemon) }))
  })

  if (!prompt) return
  let mountpoint = ''
  const refresh = async () => {
    // A daemon that is slow has not gone.
    const status = await askBriefly(daemon, 'GET /api/status').catch((error) => (error.name === 'AbortError' ? { mountpoint } : {}))
    mountpoint = status.mountpoint ?? ''
  }
  // A section cannot wait, so it tells what the last call found. DSH would fill in a `{{`.
  const text = () => {
    void refresh()
    return mountpoint && `The user's other folders, git worktrees, merge conflicts, GitHub issues and pull requests, sub-agents' answers and \
Processes (workflows) are plain files under ${mountpoint.replaceAll('{{', '{ {')}. Load the dsh-vfs skill before you use them.`
  }
  await refresh()
  ctx.inject(['systemPrompt'], (/** @type {any} */ { systemPrompt }) => void systemPrompt.section({ name, order: 150, text }))
}
