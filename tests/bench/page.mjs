// Takes the address of a view and a text. Prints the milliseconds from opening that view until the text is drawn.
import { execSync } from 'node:child_process'
import { chromium } from 'playwright-core'

const shell = (/** @type {string} */ command) => execSync(command, { encoding: 'utf8' }).trim()

/** @param {string[]} view */
async function open([address, text]) {
  const frame = () => new Promise(requestAnimationFrame)
  location.hash = address === 'roots' ? '#/runs' : '#/roots'
  await new Promise((resolve) => setTimeout(resolve, 500))
  const start = performance.now()
  location.hash = `#/${address}`
  do await frame()
  while (!document.body.textContent.includes(text))
  await frame()
  return performance.now() - start
}

const browser = await chromium.launch({ executablePath: shell('command -v chromium') })
try {
  const page = await (await browser.newContext({ locale: 'en' })).newPage()
  await page.goto(JSON.parse(shell('dsh-vfs ui --no-open --json')).url)
  await page.getByRole('table').waitFor()
  const times = []
  for (let round = 0; round < 5; round++) times.push(await page.evaluate(open, process.argv.slice(2)))
  console.log(times.sort((a, b) => a - b)[2])
} finally {
  await browser.close()
}
