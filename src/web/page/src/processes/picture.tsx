/** The flow: steps from top to bottom, jumps on success to the left, and those of failed gates to the right. */

import type { Definition, Next } from '../types'
import { t } from '../words'

const BOX = { width: 190, height: 44 }
const ROW = 72
const LANE = 14
const MOST_LANES = 6

interface Jump {
  from: number
  to: number
  lane: number
}

/** Gives each jump the nearest lane in which it crosses no shorter one. */
function inLanes(pairs: [number, number][]): Jump[] {
  const taken: Set<number>[] = Array.from({ length: MOST_LANES }, () => new Set())
  return pairs.toSorted(([a, b], [c, d]) => Math.abs(a - b) - Math.abs(c - d)).map(([from, to]) => {
    const rows = Array.from({ length: Math.abs(from - to) + 1 }, (_, index) => Math.min(from, to) + index)
    const free = taken.findIndex((lane) => rows.every((row) => !lane.has(row)))
    const lane = free < 0 ? MOST_LANES - 1 : free
    rows.forEach((row) => taken[lane].add(row))
    return { from, to, lane }
  })
}

function marginFor(jumps: Jump[]): number {
  return 24 + LANE * jumps.reduce((most, { lane }) => Math.max(most, lane + 1), 0)
}

export function FlowPicture({ definition: { steps, phases } }: { definition: Definition }) {
  const rowOf = (next: Next) => (next === 'break' ? [] : [next === 'end' ? steps.length : next.step])
  const successes = steps.flatMap((step, from) => rowOf(step.on_success).map((to): [number, number] => [from, to]))
  const left = inLanes(successes.filter(([from, to]) => to !== from + 1))
  const right = inLanes(steps.flatMap((step, from) => (step.gates.length ? rowOf(step.on_gate_fail) : []).map((to): [number, number] => [from, to])))
  const x = marginFor(left)
  const top = (row: number) => 4 + row * ROW
  const curve = (edge: number, side: number, tone: string) => ({ from, to, lane }: Jump) => {
    const out = edge + side * (20 + lane * LANE)
    return <path class={tone} marker-end={`url(#${tone})`} d={`M${edge} ${top(from) + 31}H${out}V${top(to) + 13}H${edge + side * 2}`} />
  }
  const box = (row: number, title: string, detail: string, kind = '') => (
    <foreignObject x={x} y={top(row)} {...BOX}>
      <div class={`node ${kind}`} title={title}><strong>{title}</strong>{detail && <span class="muted">{detail}</span>}</div>
    </foreignObject>
  )
  return (
    <figure>
      <figcaption class="muted"><span class="success">→</span> {t('On success')} <span class="failure">⇢</span> {t('If a gate fails')}</figcaption>
      <svg role="img" aria-label={t('Flow')} width={x + BOX.width + marginFor(right)} height={top(steps.length) + BOX.height + 4}>
        {['success', 'failure'].map((tone) => (
          <marker id={tone} viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto">
            <path class={`head ${tone}`} d="M0 0L8 4L0 8z" />
          </marker>
        ))}
        {successes.filter(([from, to]) => to === from + 1).map(([from, to]) => (
          <path class="success" marker-end="url(#success)" d={`M${x + BOX.width / 2} ${top(from) + BOX.height}V${top(to) - 2}`} />
        ))}
        {left.map(curve(x, -1, 'success'))}
        {right.map(curve(x + BOX.width, 1, 'failure'))}
        {steps.map((step, row) => {
          const waits = step.on_success === 'break' || (step.gates.length > 0 && step.on_gate_fail === 'break')
          const notes = [phases[step.phase].name, step.gates.length && `${t('Gates')} ${step.gates.length}`, waits && t('waits')]
          return box(row, step.name, notes.filter(Boolean).join(' · '))
        })}
        {box(steps.length, t('End'), '', 'last')}
      </svg>
    </figure>
  )
}
