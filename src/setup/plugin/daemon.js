// Calls the daemon's control API.
import { createHash, randomBytes } from 'node:crypto'
import fs from 'node:fs/promises'
import { request } from 'node:http'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'

/**
 * @param {string} state the daemon's state folder
 * @param {string} call a method and a route
 * @param {{ body?: object, isFromTheUser?: boolean, signal?: AbortSignal }} [options]
 * @returns {Promise<any>}
 */
export async function ask(state, call, { body, isFromTheUser, signal } = {}) {
  const [method, path] = call.split(' ')
  const secret = randomBytes(32).toString('hex')
  const proof = join(state, 'proofs', createHash('sha256').update(secret).digest('hex'))
  /** @type {fs.FileHandle | undefined} */
  let folder
  try {
    folder = await fs.open(state)
    if (isFromTheUser) await fs.writeFile(proof, '')
    // A socket's address holds only 107 bytes.
    const socketPath = `/proc/self/fd/${folder.fd}/control.sock`
    const headers = { 'Content-Type': 'application/json', 'Dsh-Vfs-Proof': secret }
    const response = await new Promise((resolve, reject) => {
      request({ socketPath, method, path, headers, signal, agent: false }, resolve).on('error', reject).end(JSON.stringify(body))
    })
    const answer = /** @type {any} */ (await json(response))
    if (answer.error) throw new Error([answer.error.message, answer.error.hint].filter(Boolean).join('. '))
    return answer
  } catch (error) {
    const isAbsent = ['ENOENT', 'ECONNREFUSED'].includes(/** @type {any} */ (error).code)
    throw isAbsent ? new Error('dsh-vfs is not mounted. Run `dsh-vfs mount`.', { cause: error }) : error
  } finally {
    await folder?.close()
    if (isFromTheUser) await fs.rm(proof, { force: true })
  }
}
