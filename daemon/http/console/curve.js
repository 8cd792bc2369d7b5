// The rolling rates over time, as an SVG chart with its legend.

import { byId, html, show, svg } from "./dom.js";
import { percent } from "./format.js";

const SERIES = [
  { field: "served_accuracy", name: "Served accuracy", note: "scored by late labels" },
  { field: "sampled_accuracy", name: "Sampled accuracy", note: "predicted, then learned" },
  { field: "abstention", name: "Abstention", note: "share of all answers" },
];
const MARGIN = { top: 8, right: 8, bottom: 24, left: 44 };
const SHARES = [0, 0.25, 0.5, 0.75, 1];
const DAY = 86400;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const TICK_SPACING = 90;
const MIN_SECONDS = 10;

const chart = byId("curve");

let points = [];

export function showCurve(latest) {
  points = latest;
  show(byId("quality-empty"), !points.length);
  show(chart, points.length);
  show(byId("legend"), points.length);
  if (points.length) byId("legend").replaceChildren(...SERIES.map(legendEntry));
  draw();
}

function legendEntry({ field, name, note }) {
  const sample = svg("path", { class: `series ${field}`, d: "M1 5H23" });
  return html(
    "li",
    {},
    svg("svg", { width: 24, height: 10, "aria-hidden": true }, sample),
    html("span", {}, `${name} `, html("strong", {}, percent(points.at(-1)[field]))),
    html("small", { class: "muted" }, note),
  );
}

function draw() {
  const { width, height } = chart.getBoundingClientRect();
  if (!points.length || !width) return;
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const end = points.at(-1).time;
  const start = Math.min(points[0].time, end - MIN_SECONDS);
  const x = (time) => left + ((time - start) / (end - start)) * (right - left);
  const y = (share) => bottom - share * (bottom - top);

  const shareAxis = SHARES.flatMap((share) => [
    svg("path", { class: "grid", d: `M${left} ${y(share)}H${right}` }),
    svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, `${100 * share}%`),
  ]);
  const timeAxis = timeTicks(start, end, (right - left) / TICK_SPACING).flatMap(([time, text]) => {
    const anchor = x(time) > width - TICK_SPACING / 2 ? "end" : "middle";
    return [
      svg("path", { class: "grid", d: `M${x(time)} ${bottom}v5` }),
      svg("text", { x: x(time), y: height - 4, "text-anchor": anchor }, text),
    ];
  });
  const lines = SERIES.flatMap(({ field }) => line(field, x, y));
  chart.replaceChildren(...shareAxis, ...timeAxis, ...lines);
}

/** A rate holds until the next point, so it is drawn in steps. It is null until first measured. */
function line(field, x, y) {
  const known = points.filter((point) => point[field] !== null);
  if (!known.length) return [];
  const places = known.map((point) => [x(point.time).toFixed(1), y(point[field]).toFixed(1)]);
  const steps = places.map(([across, down]) => `H${across}V${down}`);
  const [cx, cy] = places.at(-1);
  return [
    svg("path", { class: `series ${field}`, d: `M${places[0]}${steps.join("")}` }),
    svg("circle", { class: field, cx, cy, r: 3.5 }),
  ];
}

/** At most about `room` round local times, each with its text. */
function timeTicks(start, end, room) {
  const least = (end - start) / Math.max(room, 1);
  const step = STEPS.find((seconds) => seconds >= least) ?? Math.ceil(least / DAY) * DAY;
  const offset = -60 * new Date(1000 * end).getTimezoneOffset();
  const format = new Intl.DateTimeFormat("en-GB", tickFormat(step, end - start));
  const ticks = [];
  for (let time = Math.ceil((start + offset) / step) * step - offset; time <= end; time += step) {
    ticks.push([time, format.format(1000 * time)]);
  }
  return ticks;
}

function tickFormat(step, span) {
  if (step >= DAY) return { day: "numeric", month: "short" };
  if (span > DAY) return { weekday: "short", hour: "2-digit", minute: "2-digit" };
  return { timeStyle: step < 60 ? "medium" : "short" };
}

new ResizeObserver(draw).observe(chart.parentElement);
