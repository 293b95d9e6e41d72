/** Changes to a YAML text that keep its comments. */

import { type Document, isAlias, isCollection, isMap, isNode, isScalar, isSeq, parseDocument, visit } from 'yaml'

export type Path = (string | number)[]

/** `undefined` if the text is not YAML. */
export function read(text: string): unknown {
  const document = parseDocument(text)
  // A version such as 1.10 is shown as it was written.
  visit(document, { Scalar: (_, node) => void (typeof node.value === 'number' && (node.value = node.source)) })
  try {
    return document.errors.length ? undefined : (document.toJS({ maxAliasCount: 1000 }) ?? {})
  } catch {
    return undefined
  }
}

export function at(value: unknown, path: Path): unknown {
  return path.reduce((inner: unknown, key) => (inner as Record<string, unknown> | undefined)?.[key], value)
}

function edited(text: string, change: (document: Document) => void): string {
  const document = parseDocument(text)
  change(document)
  return document.toString({ lineWidth: 0, flowCollectionPadding: false, indentSeq: !/^phases:.*\n-/m.test(text) })
}

function put(document: Document, path: Path, value: unknown): void {
  for (let depth = 1; depth < path.length; depth++) {
    const around = path.slice(0, depth)
    if (isScalar(document.getIn(around, true))) document.setIn(around, document.createNode({}))
  }
  const old = document.getIn(path, true)
  if (isScalar(old) && (typeof value !== 'object' || value === null)) {
    const type = String(value).includes('\n') ? 'BLOCK_LITERAL' : undefined
    Object.assign(old, { value, type: type ?? (typeof value === 'string' ? old.type : undefined), source: undefined })
  } else {
    const kept = isScalar(old) || isCollection(old) ? { comment: old.comment, commentBefore: old.commentBefore } : {}
    document.setIn(path, Object.assign(document.createNode(value), kept, isSeq(old) && old.items.length && { flow: old.flow }))
  }
}

/** Whether other places repeat this one, or something around it. */
function isShared(document: Document, path: Path): boolean {
  const anchors = path.map((_, depth) => document.getIn(path.slice(0, depth + 1), true)).map((node) => isNode(node) && node.anchor)
  let isFound = false
  visit(document, { Alias: (_, alias) => void (isFound ||= anchors.includes(alias.source)) })
  return isFound
}

export function set(text: string, path: Path, value: unknown): string {
  return edited(text, (document) => {
    if (isShared(document, path)) throw new Error('alias')
    put(document, path, value)
  })
}

/** Drops a key whose field was emptied, and the group that held nothing else. One with a comment stays. */
export function prune(text: string, path: Path): string {
  return edited(text, (document) => {
    for (const place of path.length === 2 ? [path, path.slice(0, 1)] : [path]) {
      const around = document.getIn(place.slice(0, -1), true)
      if (!isMap(around) || isShared(document, place)) return
      const pair = around.items.find(({ key }) => isScalar(key) && key.value === place.at(-1))
      const value = pair?.value
      const isEmpty = isCollection(value) ? !value.items.length : isScalar(value) && (value.value ?? '') === ''
      const hasComment = [pair?.key, value].some((node) => isNode(node) && (node.comment || node.commentBefore))
      if (isEmpty && !hasComment) around.delete(place.at(-1))
    }
  })
}

export function append(text: string, list: Path, item: object): string {
  return edited(text, (document) => {
    const old = document.getIn(list, true)
    if (isSeq(old) && old.items.length) old.add(document.createNode(item))
    else if (isAlias(old)) throw new Error('alias')
    else put(document, list, [item])
  })
}

/** Takes an item out of a list, and puts it back at `to` if that is given. */
export function move(text: string, list: Path, from: number, to?: number): string {
  return edited(text, (document) => {
    const node = document.getIn(list, true)
    if (!isSeq(node)) throw new Error('alias')
    // The comment above the first item is parsed as the list's own.
    if (isNode(node.items[0]) && node.commentBefore) [node.items[0].commentBefore, node.commentBefore] = [node.commentBefore, undefined]
    const [item] = node.items.splice(from, 1)
    if (to !== undefined) node.items.splice(to, 0, item)
  })
}
