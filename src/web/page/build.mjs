// Bundles the page, and gathers the licences of the libraries that went into it.
import fs from 'node:fs'
import { build } from 'esbuild'

const { metafile } = await build({
  entryPoints: { page: 'src/main.tsx' },
  outdir: '../assets',
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  charset: 'utf8',
  metafile: true,
})
const names = Object.keys(metafile.inputs).flatMap((path) => path.match(/^node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1] ?? [])
const notice = (/** @type {string} */ name) => `${name}\n\n${fs.readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}`
fs.writeFileSync('../assets/LICENSES.txt', [...new Set(names)].toSorted().map(notice).join('\n---\n\n'))
