// What is known of the patch under the pointer, and of the nuclei that are clicked.

import { coordinates, fill, h, percent, swatch } from "./dom.js";
import { NUCLEUS_VERDICTS, labels } from "./labels.js";
import { complain, get, live } from "./server.js";

/** One line about a patch. The model's view is told only if the slide's `summary` is given. */
export function describePatch(maps, point, summary) {
  const cell = maps.cellAt(point);
  if (cell === null) return "";
  const [label, choice, probability, quality, cause] = [
    "label",
    "choice",
    "probability",
    "quality",
    "cause",
  ].map((name) => maps.value(cell, name));
  const model = [
    cause !== null && `Unusable: ${summary?.causes[cause]?.name ?? ""}`,
    choice !== null && `Model: ${labels()[choice].text} (${probability}%)`,
    quality !== null && `Estimated ${live.state.study.metric} ${(quality / 100).toFixed(2)}`,
  ];
  const answered = label !== null && `Labelled: ${labels()[label].text}`;
  return [answered, summary && model, coordinates(point.x, point.y)]
    .flat()
    .filter(Boolean)
    .join("  ·  ");
}

/** A card that lists every candidate's nucleus at a point. */
export function nucleusCard(route) {
  const element = h("div.details", { hidden: true, role: "status" });
  async function show({ x, y }) {
    const nuclei = (await get(`${route}/nuclei?x=${x}&y=${y}`).catch(complain)) ?? [];
    fill(element, nuclei.map(describeNucleus)).hidden = !nuclei.length;
  }
  return { element, show };
}

function describeNucleus({ candidate, id, type, area, confidence, fault, kept, measurements }) {
  const { colour, text } = labels()[candidate];
  const facts = [
    id && ["Id", id],
    type && ["Type", type],
    ["Area", `${area.toFixed(1)} µm²`],
    confidence !== null && ["Chance it is right", percent(confidence)],
    confidence !== null && ["If not, likely", NUCLEUS_VERDICTS[fault].text.toLowerCase()],
    ...Object.entries(measurements).map(([name, value]) => [name, `${+value.toPrecision(4)}`]),
  ];
  return [
    h("h3", swatch(colour), h("span", text), kept && h("span.tag", "In the result")),
    h(
      "dl",
      facts.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
    ),
  ];
}
