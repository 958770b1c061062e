#pragma once

namespace ferry::runs {

constexpr const char* report_style = R"css(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --dim: #59636e; --rule: #dde1e6;
  --c0: 31, 111, 208; --c1: 214, 96, 16; }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --ink: #e6e9ed; --dim: #9aa4af;
  --rule: #323841; --c0: 74, 148, 240; --c1: 235, 130, 55; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 1040px; margin: 0 auto; padding: 24px 20px 48px; }
h1 { font-size: 24px; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 18px; margin: 36px 0 4px; }
p, dt, small { color: var(--dim); }
p { margin: 4px 0 12px; }
.score b { font-size: 32px; color: var(--ink); }
dl { display: flex; flex-wrap: wrap; gap: 8px 32px; }
dt { font-size: 13px; }
dd, figure { margin: 0; overflow-wrap: anywhere; }
.c0 { --c: var(--c0); }
.c1 { --c: var(--c1); }
.charts { display: grid; gap: 24px; margin-top: 28px;
  grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
.key { margin-left: 16px; color: var(--dim); }
.key::before { content: "\25CF  "; color: rgb(var(--c)); }
svg { overflow: visible; }
text { font-size: 12px; fill: var(--dim); }
.rule { stroke: var(--rule); }
polyline { fill: none; stroke: rgb(var(--c)); stroke-width: 2; stroke-linejoin: round; }
circle { fill: rgb(var(--c)); }
.dots circle { opacity: .45; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 10px; border: 1px solid var(--rule); text-align: left; }
th { font-weight: 500; }
.matrix td { text-align: center; padding: 6px; min-width: 28px;
  background: rgba(var(--c), var(--a, 0)); }
.matrix th { border: 0; text-align: right; }
.matrix thead th { vertical-align: bottom; text-align: center; padding: 6px 0; }
.matrix span { display: inline-block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
  max-inline-size: 13em; vertical-align: bottom; }
.matrix .upright span { writing-mode: vertical-rl; transform: rotate(180deg); }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(150px, 1fr)); gap: 20px;
  font-size: 13px; }
.gallery img { width: 100%; aspect-ratio: 1; object-fit: contain; image-rendering: pixelated;
  background: var(--rule); }
)css";

}  // namespace ferry::runs
