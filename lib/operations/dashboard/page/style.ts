export const STYLE: string = `
:root {
  color-scheme: light dark;
  --page: #f4f5f8; --card: #fff; --sunken: #f8f9fb; --line: #e2e5eb; --text: #1a1f2b; --muted: #626b7d;
  --link: #2b55cc; --backlog: #3b6be8; --lag: #8b4fd8; --good: #12753f; --warning: #975a00; --problem: #c0262d;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0f1218; --card: #181c25; --sunken: #13161d; --line: #2a303d; --text: #e5e8ef; --muted: #959eb1;
    --link: #8aabff; --backlog: #6c94ff; --lag: #b689f5; --good: #54cc8a; --warning: #eeb04f; --problem: #ff7d82;
  }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 20px 24px 64px; max-width: 1440px; background: var(--page); color: var(--text);
  font: 14px/1.4 system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif; }
a { color: var(--link); text-decoration: none; }
a:hover { text-decoration: underline; }
b { font-weight: 600; }
small { color: var(--muted); font-size: 12px; font-weight: 400; }
.good { --tone: var(--good); } .warning { --tone: var(--warning); } .neutral { --tone: var(--muted); }
.problem, .stale { --tone: var(--problem); }

header { display: flex; flex-wrap: wrap; align-items: center; gap: 12px; margin-bottom: 16px; }
header > small { margin-left: auto; }
h1 { margin: 0; font-size: 22px; letter-spacing: -0.02em; }
h2 { margin: 0; padding: 12px 16px; font-size: 15px; }
h2 small { margin-left: 6px; }
h3 { margin: 12px 0 6px; font-size: 12px; color: var(--muted); }
section, #findings { margin: 0 0 16px; min-width: 0; background: var(--card); border: 1px solid var(--line); border-radius: 10px; overflow: hidden; }
.pair { display: flex; flex-wrap: wrap; gap: 0 16px; }
.pair > section { flex: 1 1 480px; }
.empty { margin: 0; padding: 28px 16px; border-top: 1px solid var(--line); color: var(--tone, var(--muted)); text-align: center; }
.badge { padding: 2px 9px; border-radius: 99px; font-size: 12px; font-weight: 600; white-space: nowrap; color: var(--tone);
  background: color-mix(in srgb, var(--tone) 13%, transparent); }

#findings { padding: 0; list-style: none; max-height: 40vh; overflow-y: auto; }
#findings li { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 12px; padding: 8px 16px 8px 12px; overflow-wrap: anywhere;
  border-left: 4px solid var(--tone); background: color-mix(in srgb, var(--tone) 5%, transparent); }
#findings li + li { border-top: 1px solid var(--line); }

.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 8px 10px; border-top: 1px solid var(--line); text-align: left; white-space: nowrap; }
th:first-child, td:first-child { padding-left: 16px; }
th:last-child, td:last-child { padding-right: 16px; }
th { padding-block: 6px; background: var(--sunken); color: var(--muted); font-size: 12px; font-weight: 600; }
td > small, summary small, figcaption small { display: block; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.number a { color: var(--tone, var(--link)); font-weight: 600; }
.zero { color: var(--muted); }
.name, .name small { max-width: 290px; overflow: hidden; text-overflow: ellipsis; }
.error { min-width: 200px; white-space: normal; overflow-wrap: anywhere; }
.actions { text-align: right; }

.plot { display: flex; align-items: center; gap: 8px; margin: 0; }
.plot svg { flex: none; width: clamp(80px, 11vw, 160px); height: 36px; }
.plot.backlog { --ink: var(--backlog); } .plot.lagMs { --ink: var(--lag); }
.plot polygon { fill: var(--ink); opacity: 0.13; }
.plot polyline { fill: none; stroke: var(--ink); stroke-width: 1.5; stroke-linejoin: round; vector-effect: non-scaling-stroke; }
.plot figcaption { min-width: 68px; line-height: 1.2; }

button, input, select { padding: 5px 10px; border: 1px solid var(--line); border-radius: 6px; background: var(--card); color: inherit; font: inherit; font-size: 13px; }
button { cursor: pointer; font-weight: 500; }
button + button { margin-left: 6px; }
button:hover { border-color: currentColor; }
button:disabled { opacity: 0.5; cursor: progress; }
.destructive { color: var(--problem); }
form, footer { display: flex; flex-wrap: wrap; align-items: center; gap: 8px; padding: 12px 16px; border-top: 1px solid var(--line); }
form input { flex: 1 1 130px; min-width: 0; }
form button { border-color: var(--link); background: var(--link); color: var(--card); }
footer .actions { margin-left: auto; }
.tabs { display: flex; gap: 20px; padding-block: 0; }
.tabs > * { padding: 12px 0 10px; border-bottom: 2px solid transparent; }
.tabs a { color: var(--muted); }
.tabs span { border-color: var(--link); }

#open { scroll-margin-top: 120px; }
#open, .opened { background: var(--sunken); }
.opened > td { padding-top: 0; border-top: 0; white-space: normal; }
.detail { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 20px; padding-bottom: 8px; overflow-wrap: anywhere; }
pre { margin: 0; padding: 10px 12px; max-height: 360px; overflow: auto; border: 1px solid var(--line); border-radius: 6px; background: var(--card);
  font: 12px/1.5 ui-monospace, Menlo, Consolas, monospace; white-space: pre-wrap; }
dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 2px 16px; margin: 0; font-size: 13px; }
dt { color: var(--muted); }
dd { margin: 0; }
summary { padding: 3px 0; cursor: pointer; font-size: 13px; }

#notice:not(:empty) { position: fixed; bottom: 20px; left: 50%; max-width: 90vw; padding: 10px 18px; border-radius: 8px; translate: -50%;
  background: var(--tone); color: var(--card); font-weight: 600; box-shadow: 0 4px 20px #0004; }
body:has(#notice.stale) #overview { opacity: 0.45; }
@media (max-width: 700px) { body { padding-inline: 10px; } }
`;
