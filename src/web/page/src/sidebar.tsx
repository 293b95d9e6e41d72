import type { ComponentChildren } from 'preact'
import { useEffect, useRef } from 'preact/hooks'

/** A list of links that is one stop for Tab, and is walked with the arrow keys. */
export function LinkList({ label, children }: { label: string; children: ComponentChildren }) {
  function walk(event: KeyboardEvent) {
    const links = [...(event.currentTarget as HTMLElement).querySelectorAll('a')]
    const at = links.indexOf(document.activeElement as HTMLAnchorElement)
    const next = links[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key] ?? -1]
    if (next) event.preventDefault()
    next?.focus()
  }
  return <nav class="links" aria-label={label} tabIndex={0} onKeyDown={walk}>{children}</nav>
}

interface LinkProps {
  href: string
  isCurrent: boolean
  title: string
  detail: string
  children: ComponentChildren
}

export function Link({ href, isCurrent, title, detail, children }: LinkProps) {
  const link = useRef<HTMLAnchorElement>(null)
  useEffect(() => {
    if (isCurrent) link.current?.scrollIntoView({ block: 'nearest' })
  }, [isCurrent])
  return (
    <a ref={link} href={href} tabIndex={-1} aria-current={isCurrent ? 'page' : undefined}>
      <span class="title">{title}</span>
      {children}
      <span class="muted detail">{detail}</span>
    </a>
  )
}
