// The evaluation: accuracy, how much can be routed, each label, and the commonest confusions.

import * as api from "./api.js";
import { act, button, byId, html, onSubmit, setText, show, svg } from "./dom.js";
import { openExample } from "./editor.js";
import { count, percent, plural } from "./format.js";
import { onOpen } from "./views.js";

const MAX_LABELS = 200;
const MARGIN = { top: 10, right: 20, bottom: 36, left: 44 };

const chart = byId("coverage");

let report = null;

function load() {
  const evaluate = async () => {
    report = await api.evaluation(byId("evaluation-precision").value / 100);
    for (const part of document.querySelectorAll(".evaluated")) show(part, report.examples);
    if (!report.examples)
      return "Nothing can be tried yet. A label needs two examples that differ.";
    draw();
    const tried = plural(report.examples, "stored example");
    const copies = report.near_copies && ` Near-copies left out: ${count(report.near_copies)}.`;
    return `Tried on ${tried}, each as if it had never been learned.${copies || ""}`;
  };
  act(byId("evaluation"), evaluate, "Trying the stored examples. This can take a minute…");
}

function draw() {
  setText(byId("evaluation-accuracy"), percent(report.accuracy));
  setText(byId("evaluation-interval"), report.interval.map(percent).join(" to "));
  setText(byId("evaluation-coverage"), percent(report.coverage));
  const routed =
    `Answers with a confidence of ${percent(report.threshold)} or more can be routed without ` +
    `a person: at least ${percent(report.precision)} of them are right.`;
  setText(byId("evaluation-reason"), report.reason ?? routed);
  const worst = report.labels.toSorted((one, other) => one.f1 - other.f1).slice(0, MAX_LABELS);
  byId("evaluation-labels").replaceChildren(...worst.map(labelRow));
  byId("confusions").replaceChildren(...report.confusions.map(confusionRow));
  show(byId("confusions-empty"), !report.confusions.length);
  drawCurve();
}

function labelRow({ label, examples, precision, recall }) {
  const bar = (share) =>
    html(
      "td",
      {},
      html(
        "span",
        { class: "bar" },
        html("progress", { value: share ?? 0, "aria-hidden": true }),
        html("span", {}, percent(share)),
      ),
    );
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, label),
    html("td", {}, count(examples)),
    bar(precision),
    bar(recall),
  );
}

function confusionRow({ label, predicted, count: times, examples }) {
  const words =
    label && predicted
      ? [strong(label), " taken for ", strong(predicted)]
      : [strong(label ?? predicted), label ? " missed" : " added"];
  const links = examples.map((id, at) =>
    button(String(at + 1), () => openExample(id), { class: "small", "aria-label": `Open ${id}` }),
  );
  return html(
    "li",
    {},
    html("span", { class: "excerpt" }, ...words),
    ...links,
    html("span", { class: "number times" }, `${count(times)}×`),
  );
}

const strong = (text) => html("strong", {}, text);

function drawCurve() {
  const { width, height } = chart.getBoundingClientRect();
  if (!report?.curve.length || !width) return chart.replaceChildren();
  const lowest = Math.min(report.precision, ...report.curve.map((point) => point.precision));
  const floor = Math.max(0, 1 - Math.ceil((1 - lowest) * 25 + 0.01) / 25);
  const x = (share) => MARGIN.left + share * (width - MARGIN.left - MARGIN.right);
  const y = (share) =>
    MARGIN.top + ((1 - share) / (1 - floor)) * (height - MARGIN.top - MARGIN.bottom);
  const text = (across, down, anchor, words) =>
    svg("text", { x: across, y: down, "text-anchor": anchor }, words);
  const across = (kind, share) => svg("path", { class: kind, d: `M${x(0)} ${y(share)}H${x(1)}` });
  const axes = [0, 0.25, 0.5, 0.75, 1].flatMap((step) => {
    const share = floor + step * (1 - floor);
    return [
      across("grid", share),
      text(x(0) - 8, y(share) + 4, "end", `${Math.round(100 * share)}%`),
      text(x(step), y(floor) + 16, "middle", `${100 * step}%`),
    ];
  });
  const places = report.curve.map(
    (point) => `${x(point.coverage).toFixed(1)} ${y(point.precision).toFixed(1)}`,
  );
  const marks = [
    across("series abstention", report.precision),
    svg("path", { class: "series served_accuracy", d: `M${places.join("L")}` }),
  ];
  if (report.coverage)
    marks.push(
      svg("path", { class: "series abstention", d: `M${x(report.coverage)} ${y(1)}V${y(floor)}` }),
    );
  chart.replaceChildren(
    ...axes,
    text(x(0.5), height - 3, "middle", "Share of answers routed, the surest first"),
    ...marks,
  );
}

onOpen("evaluation", load);
onSubmit(byId("evaluation-form"), load);
new ResizeObserver(drawCurve).observe(chart.parentElement);
