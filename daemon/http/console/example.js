// How a stored input and a label's score look, wherever they appear.

import { html } from "./dom.js";
import { percent } from "./format.js";

/** The daemon returns neither text nor an image for a vector, so its id stands for it. */
export function inputOf({ id, question, text = question, image }) {
  if (image) return html("img", { class: "thumbnail", src: image, alt: `Example ${id}` });
  if (text) return html("span", { class: "text", dir: "auto" }, text);
  return html("code", {}, id);
}

export function scoreParts({ label, probability }) {
  return [
    html("span", { class: "name clipped", title: label }, label),
    html("progress", { value: probability ?? 0, "aria-hidden": true }),
    html("span", { class: "number" }, percent(probability)),
  ];
}
