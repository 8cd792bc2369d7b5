// A prediction as elements: the verdict, the scores and the nearest examples.

import { button, html } from "./dom.js";
import { openExample } from "./editor.js";
import { inputOf, scoreParts } from "./example.js";
import { percent } from "./format.js";
import { spell, truthOf } from "./model.js";

export function describeAnswer(reply, neighbors) {
  if (reply.scores?.length === 0) {
    return [html("p", { class: "empty" }, "Nothing is learned yet, so there is no answer.")];
  }
  const scores = (reply.scores ?? []).map((score) =>
    html("div", { class: "score" }, ...scoreParts(score)),
  );
  const words = (reply.words ?? []).map((each) => each.word);
  return [
    verdict(reply),
    html("div", { class: "scores" }, ...scores),
    html(
      "p",
      { class: "muted reasons" },
      words.length ? `Words that point to it: ${words.join(", ")}` : "",
    ),
    html("h3", { class: "row spread" }, "Nearest examples", html("span", {}, "Similarity")),
    html("ol", { class: "neighbors" }, ...neighbors.map(neighborRow)),
  ];
}

function verdict(reply) {
  const { confidence, abstain, confident, truncated } = reply;
  const line = html(
    "p",
    { class: "verdict row" },
    html("strong", {}, spell(truthOf(reply))),
    html("span", { class: "muted" }, `${percent(confidence)} confidence`),
  );
  if (abstain) line.append(html("span", { class: "tag warning" }, "Abstains: only a best guess"));
  if (confident) line.append(html("span", { class: "tag good" }, "Confident"));
  if (truncated) line.append(html("span", { class: "tag" }, "Text cut to the model's length"));
  return line;
}

function neighborRow(neighbor) {
  const truth = spell(truthOf(neighbor));
  return html(
    "li",
    {},
    html("span", { class: "excerpt", title: neighbor.text ?? neighbor.id }, inputOf(neighbor)),
    html("span", { class: "tag clipped", title: truth }, truth),
    html("span", { class: "number" }, neighbor.similarity.toFixed(2)),
    button("Edit", () => openExample(neighbor.id), {
      class: "small",
      "aria-label": `Edit ${neighbor.id}`,
    }),
  );
}
