#!/usr/bin/env node
// Runs the real DSH against a scripted model on loopback. See README.md.
import { exec, spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs, promisify } from 'node:util'
import zlib from 'node:zlib'

const USAGE = `usage: drive.mjs [options] WORKSPACE SCRIPT
       drive.mjs --serve [--port N] [--requests FILE] SCRIPT
SCRIPT is a JSON file, inline JSON, or - for stdin.
  --mode M         workspace-write (default), read-only or danger-full-access
  --home DIR       HOME for DSH, kept afterwards; DSH_HOME is DIR/.dsh (default: a throwaway)
  --patch FILE     extra DSH config layer (repeatable)
  --requests FILE  append every model request to FILE, one JSON line each
  --timeout S      SIGKILL DSH after S seconds (default 120)
  --dsh PATH       the dsh executable (default: $DSH_BIN, else dsh on PATH)`

const DEFAULT_USAGE = { input: 100, output: 10, cached: 0 }
const MODES = ['workspace-write', 'read-only', 'danger-full-access']
const STEP_KINDS = ['tool', 'text', 'host', 'status']

class UsageError extends Error {}

/** Returns the rules `{match, times, steps}`. The top-level steps become the `main` rule, which is tried last. */
function loadScript(source, mainTimes) {
  let script
  try {
    const inline = /^\s*[[{]/.test(source)
    script = JSON.parse(inline ? source : fs.readFileSync(source === '-' ? 0 : source, 'utf8'))
  } catch (error) {
    throw new UsageError(`cannot load the script: ${error.message}`)
  }
  const { steps, sessions = [] } = Array.isArray(script) ? { steps: script } : (script ?? {})
  if (!Array.isArray(sessions)) throw new UsageError('"sessions" must be a list')
  const rules = [...sessions, ...(steps ? [{ match: '', times: mainTimes, steps, main: true }] : [])]
  if (rules.length === 0) throw new UsageError('the script has neither "steps" nor "sessions"')
  for (const rule of rules) {
    if (typeof rule?.match !== 'string' || !Array.isArray(rule.steps)) {
      throw new UsageError(`a session needs "match" and "steps": ${JSON.stringify(rule)}`)
    }
    for (const step of rule.steps) {
      if (!STEP_KINDS.some((kind) => step?.[kind] !== undefined)) {
        throw new UsageError(`a step needs one of ${STEP_KINDS.join(', ')}: ${JSON.stringify(step)}`)
      }
    }
  }
  return rules.map((rule) => ({ times: Infinity, ...rule }))
}

/** Streams one reply in small deltas, so that DSH logs packed chunk rows as it does for a real model. */
function streamReply(res, step, callId) {
  const send = (payload) => res.write(`data: ${JSON.stringify(payload)}\n\n`)
  const delta = (d) => send({ choices: [{ index: 0, delta: d }] })
  const pieces = (text = '') => {
    const chars = [...text]
    const size = Math.max(8, Math.ceil(chars.length / 32))
    return Array.from({ length: Math.ceil(chars.length / size) }, (_, i) => chars.slice(i * size, (i + 1) * size).join(''))
  }
  res.writeHead(200, { 'content-type': 'text/event-stream' })
  for (const piece of pieces(step.reasoning)) delta({ reasoning_content: piece })
  for (const piece of pieces(step.text)) delta({ content: piece })
  if (step.tool) {
    delta({ tool_calls: [{ index: 0, id: callId, type: 'function', function: { name: step.tool } }] })
    for (const piece of pieces(JSON.stringify(step.args ?? {}))) {
      delta({ tool_calls: [{ index: 0, function: { arguments: piece } }] })
    }
  }
  if (step.hang) return res.flushHeaders()
  const { input, output, cached } = { ...DEFAULT_USAGE, ...step.usage }
  send({
    choices: [{ index: 0, delta: {}, finish_reason: step.tool ? 'tool_calls' : 'stop' }],
    usage: { prompt_tokens: input + cached, prompt_cache_hit_tokens: cached, completion_tokens: output },
  })
  res.end('data: [DONE]\n\n')
}

/** Starts the model. Each DSH session is bound to a rule on its first request and then walks that rule's steps. */
async function startModel(rules, { port, requests, cwd = process.cwd() }) {
  const sessions = new Map()
  const faults = []

  function bind(id, messages) {
    // Newest first: a forked sub-agent also carries its parent's prompts.
    const prompts = messages.filter((m) => m.role === 'user').map((m) => String(m.content)).reverse()
    const open = rules.filter((r) => r.times > 0)
    const rule =
      prompts.flatMap((prompt) => open.filter((r) => !r.main && prompt.includes(r.match)))[0] ?? open.find((r) => r.main)
    if (!rule) throw new Error(`no script matches the prompt of session ${id}`)
    rule.times -= 1
    sessions.set(id, { id, rule, next: 0 })
    return sessions.get(id)
  }

  function withSubagentId(step) {
    const id = [...sessions.keys()].find((key) => !key.startsWith('session-')) ?? ''
    return JSON.parse(JSON.stringify(step).replaceAll('{{subagent}}', id))
  }

  async function answer(req, res) {
    const body = JSON.parse(Buffer.concat(await req.toArray()).toString())
    const id = req.headers['x-deepseek-harness-session-id']
    if (requests) fs.appendFileSync(requests, `${JSON.stringify({ session: id, ...body })}\n`)
    // Title and compaction requests are DSH's own and must not consume a step.
    if (!body.tools || req.headers['x-deepseek-harness-compact']) return streamReply(res, { text: 'Scripted session' })
    const session = sessions.get(id) ?? bind(id, body.messages)
    for (;;) {
      const index = session.next++
      const step = session.rule.steps[index] ?? { text: 'done' }
      if (step.delayMs) await sleep(step.delayMs)
      if (step.status) return fail(res, step.status, step.text ?? 'scripted failure')
      if (step.host === undefined) return streamReply(res, withSubagentId(step), `call_${index}`)
      await promisify(exec)(step.host, { cwd })
    }
  }

  function fail(res, status, message) {
    res.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify({ error: { message } }))
  }

  const server = createServer((req, res) => {
    answer(req, res).catch((error) => {
      faults.push(error)
      console.error(`drive: ${error.message.trim()}`)
      fail(res, 400, error.message) // DSH does not retry a 400
    })
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
  const address = /** @type {import('node:net').AddressInfo} */ (server.address())
  const url = `http://127.0.0.1:${address.port}`
  const env = {
    DEEPSEEK_BASE_URL: url,
    DEEPSEEK_SEARCH_BASE_URL: url,
    DEEPSEEK_API_KEY: 'scripted',
    DSH_TELEMETRY_DISABLED: '1',
  }
  return { url, env, sessions, faults }
}

/** Reads a session log up to its last complete line. */
function readLog(dshHome, id) {
  const root = join(dshHome, 'sessions')
  const [name] = fs.globSync(`*/${id}/session.jsonl{,.zstd}`, { cwd: root })
  if (!name) return []
  let bytes = fs.readFileSync(join(root, name))
  if (name.endsWith('.zstd')) {
    const frames = []
    try {
      // Node stops after one frame, and DSH writes one frame per batch.
      while (bytes.length > 0) {
        const { buffer, engine } = /** @type {any} */ (zlib.zstdDecompressSync(bytes, { info: true }))
        frames.push(buffer)
        bytes = bytes.subarray(engine.bytesWritten)
      }
    } catch {
      // A killed DSH can leave a torn last frame.
    }
    bytes = Buffer.concat(frames)
  }
  return bytes.toString().split('\n').slice(0, -1).map((line) => JSON.parse(line))
}

/** One row per scripted call. The model request carries no error flag, so results come from the session log. */
function collectResults(steps, events) {
  return steps.flatMap((step, index) => {
    if (!step.tool) return []
    const data = events.find((e) => e.type === 'tool/result' && e.data.message.content[0].toolCallId === `call_${index}`)?.data
    if (!data) return { step: index, tool: step.tool, isError: true, code: 'NO_RESULT', text: '' }
    const [block] = data.message.content
    const text = block.content.map((part) => part.text ?? '').join('')
    return { step: index, tool: step.tool, isError: block.isError === true, code: data.error?.code, text }
  })
}

async function drive(workspace, rules, options) {
  const main = rules.find((rule) => rule.main)
  const timeoutMs = Number(options.timeout) * 1000
  if (!main) throw new UsageError('the script needs top-level "steps"')
  if (!MODES.includes(options.mode)) throw new UsageError(`bad --mode: ${options.mode}`)
  if (!(timeoutMs > 0)) throw new UsageError(`bad --timeout: ${options.timeout}`)
  if (!fs.statSync(workspace, { throwIfNoEntry: false })?.isDirectory()) throw new UsageError(`not a directory: ${workspace}`)

  const home = options.home ? resolve(options.home) : fs.mkdtempSync(join(tmpdir(), 'dsh-drive-'))
  const dshHome = join(home, '.dsh')
  try {
    fs.mkdirSync(dshHome, { recursive: true })
    const model = await startModel(rules, { port: 0, requests: options.requests, cwd: workspace })
    const inherited = Object.entries(process.env).filter(([key]) => !/^(DSH|DEEPSEEK)_/.test(key))
    const patches = options.patch.flatMap((file) => ['--patch', resolve(file)])
    const bin = options.dsh.includes('/') ? resolve(options.dsh) : options.dsh
    const dsh = spawn(bin, ['--profile', 'headless', ...patches, 'Run the scripted calls.'], {
      cwd: workspace,
      env: { ...Object.fromEntries(inherited), ...model.env, HOME: home, DSH_HOME: dshHome, DSH_PERMISSION_MODE: options.mode },
      stdio: ['ignore', 'ignore', 'inherit'],
      timeout: timeoutMs,
      killSignal: 'SIGKILL',
    })
    for (const name of /** @type {const} */ (['SIGINT', 'SIGTERM'])) process.on(name, () => dsh.kill(name))
    const [code, signal] = await once(dsh, 'exit')

    const session = [...model.sessions.values()].find((s) => s.rule === main)
    const rows = collectResults(main.steps, session ? readLog(dshHome, session.id) : [])
    for (const row of rows) console.log(JSON.stringify(row))
    if (code !== 0) console.error(`drive: dsh ended with ${signal ?? `exit code ${code}`}`)
    return code === 0 && model.faults.length === 0 && rows.every((row) => row.code !== 'NO_RESULT') ? 0 : 1
  } finally {
    if (!options.home) fs.rmSync(home, { recursive: true, force: true })
  }
}

function finish(status) {
  process.stdout.write('', () => process.exit(status))
}

try {
  const { values: options, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      serve: { type: 'boolean' },
      port: { type: 'string', default: '0' },
      mode: { type: 'string', default: 'workspace-write' },
      home: { type: 'string' },
      patch: { type: 'string', multiple: true, default: [] },
      requests: { type: 'string' },
      timeout: { type: 'string', default: '120' },
      dsh: { type: 'string', default: process.env.DSH_BIN ?? 'dsh' },
      help: { type: 'boolean' },
    },
  })
  if (options.help) {
    console.log(USAGE)
  } else if (positionals.length !== (options.serve ? 1 : 2)) {
    throw new UsageError(`wrong number of arguments\n${USAGE}`)
  } else if (options.serve) {
    const { url, env } = await startModel(loadScript(positionals[0], Infinity), { port: Number(options.port), requests: options.requests })
    console.log(JSON.stringify({ url, env }))
  } else {
    finish(await drive(resolve(positionals[0]), loadScript(positionals[1], 1), options))
  }
} catch (error) {
  console.error(`drive: ${error.message}`)
  finish(error instanceof UsageError || error.code?.startsWith('ERR_PARSE_ARGS') ? 2 : 1)
}
