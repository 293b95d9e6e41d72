// What a person does on the page. page.rs prepares each scenario's home, which is the working folder.
import assert from 'node:assert/strict'
import { execSync, spawn } from 'node:child_process'
import fs from 'node:fs'
import { chromium } from 'playwright-core'

/** @typedef {import('playwright-core').Page} Page */
/** @typedef {Page | import('playwright-core').Locator} Scope */

const MARKUP = '<img src=x onerror=alert(1)>'
const FILE = '.ntd/processes/a.yaml'

const shell = (/** @type {string} */ command) => execSync(command, { encoding: 'utf8' }).trim()
/** @type {(scope: Scope, name: string) => Promise<void>} */
const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click()
/** @type {(scope: Scope, text: string | RegExp) => Promise<void>} */
const sees = (scope, text) => scope.getByText(text).first().waitFor()
/** @type {(scope: Scope, label: string, text: string) => Promise<void>} */
const fill = (scope, label, text) => scope.getByLabel(label, { exact: true }).fill(text)
/** @type {(page: Page, name: string) => Promise<void>} */
const go = (page, name) => page.getByRole('link', { name, exact: true }).click()

/** @type {(page: Page, name: string, fields?: Record<string, string>) => Promise<void>} */
async function confirm(page, name, fields = {}) {
  const dialog = page.getByRole('dialog')
  for (const [label, text] of Object.entries(fields)) await fill(dialog, label, text)
  await press(dialog, name)
  await dialog.waitFor({ state: 'detached' })
}

/** @param {Page} page */
async function save(page) {
  await sees(page, 'Unsaved')
  await page.keyboard.press('Control+s')
  await page.getByText('Unsaved').waitFor({ state: 'detached' })
}

/** @type {Record<string, (page: Page) => Promise<void>>} */
const SCENARIOS = {
  async roots(page) {
    await sees(page, 'Add your first one')
    await press(page, 'Add a root')
    for (const name of ['Browse', 'src/', 'app/']) await press(page, name)
    await confirm(page, 'Add')

    // By keyboard alone.
    await page.getByRole('button', { name: 'Add a root' }).press('Enter')
    await page.keyboard.type('~/absent\n')
    await sees(page.getByRole('dialog'), /cannot add/)
    await page.keyboard.press('Escape')
    await page.keyboard.press('Enter')
    await page.keyboard.type(`~/${MARKUP}\n`)
    const [app, odd] = ['src/app', MARKUP].map((hasText) => page.getByRole('row').filter({ hasText }))
    await press(odd, 'Move up')
    await sees(page.getByRole('row').nth(1), MARKUP)
    fs.rmdirSync(MARKUP)
    await sees(odd, 'missing')
    await press(odd, 'Remove')
    await confirm(page, 'Remove')
    await press(app, 'Rename')
    await confirm(page, 'Rename', { Name: 'main' })

    shell('mkdir dsh-vfs/worktrees/main/job && echo x > dsh-vfs/worktrees/main/job/work.txt')
    await go(page, 'Leases')
    await sees(page, 'work.txt')
    await press(page, 'Release')
    await sees(page, 'It is kept')
    await press(page, 'Discard')
    await confirm(page, 'Discard')
    await sees(page, 'A lease is a git worktree')
    await press(page, 'Restore')
    await sees(page.getByRole('table').first(), 'changed')

    await page.reload()
    await go(page, 'Roots')
    await app.getByLabel('Read-only').click()
    await app.getByRole('checkbox', { checked: true }).waitFor()
    await press(page, '中文')
    await sees(page, '添加根目录')
  },

  async editing(page) {
    await go(page, 'Processes')
    await page.getByRole('link', { name: MARKUP }).click()
    await page.getByRole('button', { name: /Line 11 no step or phase/ }).click()
    await page.keyboard.type('still-lost')
    await sees(page, '"still-lost"')
    assert(await page.getByRole('button', { name: 'Save' }).isDisabled())
    await page.keyboard.press('Control+s')
    await sees(page.getByRole('alert'), 'the Process has an error')
    await page.getByRole('button', { name: /Line 11 no step or phase/ }).click()
    await page.keyboard.type('end')
    // Answers that outlast the pause between two polls must not bring the old text back.
    await page.route('**/api/processes/*', (route) => {
      setTimeout(() => route.continue().catch(() => {}), route.request().method() === 'GET' ? 2500 : 0)
    })
    await save(page)
    assert.match(await page.getByLabel('YAML').innerText(), /on_success: end/)
    await page.unrouteAll()
    assert.match(fs.readFileSync(FILE, 'utf8'), /on_success: end\r\n$/)

    await press(page, 'Form')
    const step = page.getByRole('region', { name: 'Steps' })
    await fill(step, 'Prompt', 'One.\nTwo: 好\n')
    await step.getByLabel('Skills').pressSequentially('a, b')
    await fill(page, 'Most tokens', '500')
    await fill(step, 'Id', 'start')
    await page.keyboard.press('Tab')
    await sees(step.locator('summary'), 'start')
    await press(page, 'Add a gate')
    await press(page, 'YAML')
    await sees(page.getByLabel('YAML'), 'goto:start')
    await save(page)
    const { definition } = JSON.parse(shell('dsh-vfs process show a --json'))
    const [{ prompt, skills, gates }] = definition.steps
    assert.deepEqual([prompt, skills, gates.length, definition.max_total_tokens], ['One.\nTwo: 好\n', ['a', 'b'], 1, 500])
    assert.match(fs.readFileSync(FILE, 'utf8'), /id: start # the start/)

    for (const [choice, winner] of [['Reload', 'theirs'], ['Overwrite', 'ours']]) {
      await page.getByLabel('YAML').press('Control+End')
      await page.keyboard.type('# ours')
      fs.appendFileSync(FILE, `# theirs ${choice}\r\n`)
      await page.keyboard.press('Control+s')
      await confirm(page, choice)
      await page.getByText('Unsaved').waitFor({ state: 'detached' })
      await sees(page.getByLabel('YAML'), winner)
      assert(fs.readFileSync(FILE, 'utf8').trimEnd().split('\n').at(-1)?.includes(winner))
    }
    await press(page, 'Structure')
    await sees(page.getByRole('img', { name: 'Flow' }), 'start')
  },

  async slips(page) {
    const file = () => fs.readFileSync(FILE, 'utf8')
    await go(page, 'Processes')
    await page.getByRole('link', { name: 'a.yaml' }).click()
    await press(page, 'Form')
    assert.equal(await page.getByLabel('Version').inputValue(), '1.10')
    const steps = page.getByRole('region', { name: 'Steps' })
    await steps.getByText('one', { exact: true }).click()
    for (const name of ['Move down', 'Move down', 'Remove']) await press(steps, name)
    await steps.getByText('two', { exact: true }).click()
    await fill(steps, 'Prompt', 'Changed')
    await sees(page, 'shared through an alias')
    await fill(steps, 'Id', 'second')
    await save(page)
    assert.match(file(), /links:\s+- id: second\s+prompt: &x Go\s+- id: three/)

    for (const text of ['5', '']) await fill(page, 'Most tokens', text)
    for (const text of ['m', '']) await fill(steps, 'Model', text)
    await fill(steps, 'Id', 'last')
    await press(steps, 'Add a gate')
    await save(page)
    assert.match(file(), /id: last[^]*gates/)
    assert.doesNotMatch(file(), /limits|model/)

    await press(page, 'YAML')
    await page.getByLabel('YAML').press('Control+End')
    await page.keyboard.type('# mine')
    await save(page)
    fs.appendFileSync(FILE, '\n# theirs')
    await sees(page, '# theirs')
    await page.keyboard.press('Control+z')
    await page.keyboard.press('Control+End')
    await page.keyboard.type('!')
    await go(page, 'Roots')
    fs.rmSync(FILE)
    await page.goBack()
    await press(page, 'Save')
    await confirm(page, 'Overwrite')
    assert.match(file(), /# theirs!$/)
  },

  async library(page) {
    await go(page, 'Processes')
    for (const [button, action, Name] of [['New', 'Create', 'bug-fix'], ['Copy', 'Copy', 'second'], ['Rename', 'Rename', 'third']]) {
      await press(page, button)
      await confirm(page, action, { Name })
      await sees(page.getByRole('definition'), `my/${Name}.yaml`)
    }
    await fill(page, 'Search', 'BUG-FIX')
    await sees(page, 'Mine 1')
    await page.getByRole('navigation', { name: 'Processes' }).press('ArrowDown')
    await page.keyboard.press('Enter')
    await sees(page.getByRole('definition'), 'my/bug-fix.yaml')
    const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Export')])
    const text = fs.readFileSync(await download.path(), 'utf8')
    assert.equal(text, fs.readFileSync('.ntd/processes/bug-fix.yaml', 'utf8'))
    await press(page, 'Delete')
    await confirm(page, 'Delete')

    const dataTransfer = await page.evaluateHandle((good) => {
      const dropped = new DataTransfer()
      dropped.items.add(new File([good], 'dropped.yaml'))
      dropped.items.add(new File(['a: 1'], 'bad.yaml'))
      return dropped
    }, text)
    await page.getByLabel('Search').dispatchEvent('drop', { dataTransfer })
    await sees(page.getByRole('dialog'), 'missing_process')
    await confirm(page, 'Close')

    await press(page, 'Generate')
    await fill(page, 'What is the Process for?', 'A REQUIREMENT')
    await press(page.getByRole('dialog'), 'Generate')
    await sees(page, 'Preview')
    await page.keyboard.press('Escape')
    await confirm(page, 'Save')
  },

  async run(page) {
    await go(page, 'Runs')
    await press(page, 'Start a run')
    await page.getByRole('combobox').selectOption('template/planned-feature')
    await confirm(page, 'Start', { 'What should be done?': 'Add a clock' })
    await sees(page.getByRole('status'), "asks for a person's approval")
    await sees(page.locator('.output'), MARKUP)
    await sees(page.locator('.patch .added'), '+Plan')
    await press(page, 'Reject')
    await confirm(page, 'Reject', { 'What must change?': 'Shorter, please.' })
    await sees(page, 'Attempts 2 · Rework 1 · Tokens 330')
    await press(page, 'Approve')
    await sees(page.getByRole('heading', { level: 1 }), 'done')
    await page.getByRole('button', { name: 'Build and test' }).click()
    await sees(page, '88 ≥ 75')
  },

  async sidebar(page) {
    const dsh = spawn('dsh', ['--profile', 'web', '--no-open', '--port', '0'], { stdio: ['ignore', 'pipe', 'inherit'] })
    try {
      const address = await new Promise((resolve, reject) => {
        dsh.stdout.on('data', (said) => String(said).replace(/http:\/\/127\.0\.0\.1:\d+/, (found) => (resolve(found), '')))
        dsh.on('exit', reject)
      })
      assert.equal((await fetch(`${address}/dsh-vfs/link`, { method: 'POST', headers: { origin: 'http://127.0.0.1:1' } })).status, 403)
      const client = await page.context().newPage()
      await client.goto(address)
      // A welcome dialog covers the sidebar.
      const [opened] = await Promise.all([client.waitForEvent('popup'), client.getByTitle('dsh-vfs').dispatchEvent('click')])
      await sees(opened, 'Add your first one')
    } finally {
      dsh.kill()
    }
  },
}

const browser = await chromium.launch({ executablePath: shell('command -v chromium') })
try {
  const page = await (await browser.newContext({ locale: 'en' })).newPage()
  const { url } = JSON.parse(shell('dsh-vfs ui --no-open --json'))
  /** @type {string[]} */
  const faults = []
  page.context().setDefaultTimeout(120_000)
  page.on('pageerror', (error) => faults.push(String(error)))
  page.on('request', (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()))
  await page.goto(url)
  await SCENARIOS[process.argv[2]](page)
  assert.deepEqual([faults, await page.locator('img').count(), page.url().includes('token')], [[], 0, false])
} finally {
  await browser.close()
}
