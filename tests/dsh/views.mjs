// Draws each view in both languages and themes, saves its picture in shots/, and prints what is wrong with it.
import assert from 'node:assert/strict'
import { execSync } from 'node:child_process'
import fs from 'node:fs'
import axe from 'axe-core'
import { chromium } from 'playwright-core'

/** @typedef {import('playwright-core').Page} Page */
/**
 * An address, what is clicked there, and how many of which element it then shows.
 * @typedef {{ at: string, clicks?: string[], shows: [string, number] }} View
 */

const [DESK, PHONE] = [{ width: 1200, height: 760 }, { width: 375, height: 760 }]
const [library, run] = process.argv.slice(2)
const shell = (/** @type {string} */ command) => execSync(command, { encoding: 'utf8' }).trim()
const tab = (/** @type {number} */ number) => `.open .tab:nth-child(${number})`

/** @type {Record<string, Record<string, View>>} */
const LIBRARIES = {
  empty: {
    roots: { at: 'roots', shows: ['.empty', 1] },
    'add-root': { at: 'roots', clicks: ['.primary'], shows: ['dialog input', 3] },
    leases: { at: 'leases', shows: ['.empty', 1] },
    processes: { at: 'processes', shows: ['.empty', 1] },
    'new-process': { at: 'processes', clicks: ['aside .primary'], shows: ['dialog select', 1] },
    generate: { at: 'processes', clicks: ['aside .primary + button'], shows: ['dialog textarea', 1] },
    runs: { at: 'runs', shows: ['.empty', 1] },
    'start-run': { at: 'runs', clicks: ['aside .primary'], shows: ['dialog textarea', 1] },
  },
  stepless: {
    overview: { at: 'processes/my%2Fp.yaml', clicks: [tab(1)], shows: ['.pane dl', 1] },
    structure: { at: 'processes/my%2Fp.yaml', clicks: [tab(2)], shows: ['.pane .empty', 1] },
    form: { at: 'processes/my%2Fp.yaml', clicks: [tab(3)], shows: ['.form', 1] },
    yaml: { at: 'processes/my%2Fp.yaml', clicks: [tab(4)], shows: ['.cm-editor', 1] },
  },
  full: {
    roots: { at: 'roots', shows: ['tbody tr', 500] },
    'add-root': { at: 'roots', clicks: ['.primary', 'dialog [aria-expanded]', 'dialog :text-is("folders/")'], shows: ['.browser button', 501] },
    leases: { at: 'leases', shows: ['tbody .badge:is(.good, .warn)', 500] },
    discard: { at: 'leases', clicks: ['.actions button + button'], shows: ['dialog .danger', 1] },
    removed: { at: 'leases', clicks: ['main h2'], shows: ['main h2 + .table tbody tr', 1] },
    processes: { at: 'processes', shows: ['.links a', 500] },
    overview: { at: 'processes/my%2Fp.yaml', shows: ['.diagnostics li', 500] },
    structure: { at: 'processes/my%2Fp.yaml', clicks: [tab(2)], shows: ['.card', 500] },
    form: { at: 'processes/my%2Fp.yaml', clicks: [tab(3), '.form summary', 'details details summary'], shows: ['.form summary:text-matches("^Step ")', 25] },
    yaml: { at: 'processes/my%2Fp.yaml', clicks: [tab(4)], shows: ['.cm-editor', 1] },
    runs: { at: 'runs', shows: ['.links a', 500] },
    board: { at: `runs/${run}`, shows: ['button.step', 500] },
    reject: { at: `runs/${run}`, clicks: ['.open .primary + button'], shows: ['dialog textarea', 1] },
    patch: { at: `runs/${run}`, clicks: ['.patch'], shows: ['.patch div', 3001] },
  },
}

/** What a person would see is wrong. It runs in the page. */
function flaws() {
  const isTooWide = (/** @type {Element} */ it) => it.scrollWidth > it.clientWidth
  const isBelow = (/** @type {Element} */ it) => innerWidth > innerHeight && it.getBoundingClientRect().top > innerHeight
  const boxes = [...document.querySelectorAll('html, header, main, aside, .open, .pane, .table, dialog, .form')]
  return [
    ...boxes.filter(isTooWide).map((it) => `${it.className || it.tagName} is too wide`),
    ...[...document.querySelectorAll('.links [aria-current]')].filter(isBelow).map(() => 'the open item is out of sight'),
    ...(document.body.innerText.match(/undefined|NaN|\[object|Invalid Date/g) ?? []),
    ...[...document.querySelectorAll('[role=alert]')].map((it) => it.textContent),
  ]
}

/** @type {(page: Page, view: View) => Promise<void>} */
async function draw(page, { at, clicks = [], shows: [selector, count] }) {
  await page.keyboard.press('Escape')
  await page.evaluate((address) => (location.hash = `#/${address}`), at)
  await page.locator(`header [aria-current][href="#/${at.split('/')[0]}"]`).waitFor()
  for (const click of clicks) await page.locator(click).first().click()
  await page.locator(selector).nth(count - 1).waitFor({ state: 'attached' })
  await page.waitForFunction(() => !/Loading…|加载中…/.test(document.body.innerText))
  assert.equal(await page.locator(selector).count(), count)
}

/** @type {(page: Page) => Promise<string[]>} */
async function barriers(page) {
  await page.evaluate(axe.source)
  /** @type {axe.AxeResults} */
  const { violations } = await page.evaluate(`axe.run({ runOnly: ['wcag2a', 'wcag2aa'], resultTypes: ['violations'] })`)
  return violations.map(({ id, nodes: [first] }) => `${id}: ${first.html} ${first.failureSummary}`)
}

const browser = await chromium.launch({ executablePath: shell('command -v chromium') })
try {
  /** @type {string[]} */
  const faults = []
  fs.mkdirSync('shots', { recursive: true })
  for (const locale of ['en', 'zh']) {
    const page = await browser.newPage({ locale, viewport: DESK })
    page.setDefaultTimeout(180_000)
    page.on('pageerror', (error) => faults.push(String(error)))
    await page.goto(JSON.parse(shell('dsh-vfs ui --no-open --json')).url)
    for (const [name, view] of Object.entries(LIBRARIES[library])) {
      await draw(page, view)
      for (const colorScheme of /** @type {const} */ (['light', 'dark'])) {
        const title = `${library}-${name}-${locale}-${colorScheme}`
        await page.emulateMedia({ colorScheme })
        await page.locator(`html[lang=${locale}][data-theme=${colorScheme}]`).waitFor()
        await page.screenshot({ path: `shots/${title}.png` })
        const found = [...(await page.evaluate(flaws)), ...(await barriers(page))]
        faults.push(...found.map((fault) => `${title}: ${fault}`))
      }
      await page.setViewportSize(PHONE)
      await page.screenshot({ path: `shots/${library}-${name}-${locale}-phone.png` })
      faults.push(...(await page.evaluate(flaws)).map((fault) => `${library}-${name}-${locale}-phone: ${fault}`))
      await page.setViewportSize(DESK)
    }
    await page.close()
  }
  faults.forEach((fault) => console.log(fault))
} finally {
  await browser.close()
}
