import { formatDuration } from '../../text/quantities.js';
import type { Point } from '../stats-history.js';
import { type Html, html } from './html.js';

const WIDTH = 160;
const HEIGHT = 36;
const MARGIN = 2;

/** One measure over time, from zero up to its peak, with the newest point at the right edge. */
export function plot(
  points: readonly Point[],
  measure: 'backlog' | 'lagMs',
  format: (value: number) => string,
): Html {
  const end = points.at(-1)?.at ?? 0;
  const spanMs = Math.max(end - (points[0]?.at ?? 0), 1);
  // The highest value of each column of pixels, so that no spike is thinned away.
  const columns = new Map<number, number>();
  for (const point of points) {
    const x = Math.round(WIDTH * (1 - (end - point.at) / spanMs));
    columns.set(x, Math.max(columns.get(x) ?? 0, point[measure]));
  }
  const peak = Math.max(...columns.values(), 0);
  const y = (value: number): string =>
    (HEIGHT - MARGIN - ((HEIGHT - 2 * MARGIN) * value) / (peak || 1)).toFixed(1);
  const drawn =
    columns.size > 1
      ? [...columns]
      : ([
          [0, peak],
          [WIDTH, peak],
        ] as const);
  const line = drawn.map(([x, value]) => `${x},${y(value)}`).join(' ');
  const label = `${measure === 'backlog' ? 'Backlog' : 'Lag'} over the last ${formatDuration(Math.max(spanMs, 1000))}: peak ${format(peak)}`;
  return html`<figure class="plot ${measure}">
    <svg
      viewBox="0 0 ${WIDTH} ${HEIGHT}"
      preserveAspectRatio="none"
      role="img"
      aria-label="${label}"
    >
      <title>${label}</title>
      <polygon points="0,${HEIGHT} ${line} ${WIDTH},${HEIGHT}"></polygon>
      <polyline points="${line}"></polyline>
    </svg>
    <figcaption>
      <b>${format(points.at(-1)?.[measure] ?? 0)}</b><small>peak ${format(peak)}</small>
    </figcaption>
  </figure>`;
}
