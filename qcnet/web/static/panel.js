// The panel beside every view: labels given, audited accuracy, the model and the export.

import { byId, count, fill, h, number, patches, percent, swatch } from "./dom.js";
import { labels } from "./labels.js";
import { complain, poll, post } from "./server.js";

/** With fewer audit answers than this, its comparisons only say that it is too early. */
const WORTH_READING = 10;
const LEARNERS = {
  scorer: "Scorer",
  cnn: "CNN",
  svm: "SVM",
  rf: "Random forest",
  tile_forest: "Random forest",
};

for (const job of ["refit", "export"]) {
  byId(job).onclick = () => post(job).then(poll, (error) => complain(error.message));
}

export function showPanel(state, before) {
  const changed = (...parts) =>
    parts.some((part) => JSON.stringify(state[part]) !== JSON.stringify(before?.[part]));
  if (changed("name")) {
    byId("name").textContent = state.name;
    document.title = `${state.name} · qcnet`;
  }
  if (changed("labels", "patches", "study")) showLabels(state);
  if (changed("audit", "study")) showAudit(state);
  if (changed("model", "progress", "study", "slides", "preparing")) showModel(state);
  if (changed("export", "preparing", "study")) showExport(state);
}

function showLabels(state) {
  byId("given").textContent = number(state.labels.reduce((sum, each) => sum + each, 0));
  byId("patches").textContent = `of ${patches(state.patches)}`;
  const row = ({ code, colour, text }) =>
    h("li", null, swatch(colour), h("span", null, text), number(state.labels[code] ?? 0));
  fill(byId("tally"), state.study && labels().map(row));
}

function showAudit({ audit, study }) {
  if (!audit || audit.count < WORTH_READING) {
    const text =
      "Not measured yet. It comes from random questions mixed into Review: " +
      `${audit?.count ?? 0} of the first ${WORTH_READING} so far.`;
    return fill(byId("audit"), h("p.quiet", null, text));
  }
  const { accuracy, low, high } = audit;
  // The first sentence repeats the figure, and the second is about mixing candidates.
  const findings = audit.sentences.slice(study?.tiles ? 2 : 1);
  const interval = `95% interval ${percent(low)} to ${percent(high)}`;
  fill(
    byId("audit"),
    h(
      "p.figure",
      null,
      h("b", null, percent(accuracy)),
      " ",
      h("span.quiet", null, `on ${count(audit.count, "random answer")}`),
    ),
    h(
      "div.interval",
      { role: "img", "aria-label": interval },
      h("span", { style: `left: ${100 * low}%; right: ${100 * (1 - high)}%` }),
      h("i", { style: `left: ${100 * accuracy}%` }),
    ),
    h("p", null, interval),
    findings.map((sentence) => h("p.quiet", null, sentence)),
  );
}

function showModel({ model, progress, study, slides, preparing }) {
  const { fitted, busy, unlearnt } = model;
  const kind = fitted?.kind ?? model.learner;
  let standing = "not fitted yet";
  if (fitted) {
    standing = fitted.round === null ? "pretrained" : `fitted to ${count(fitted.labels, "label")}`;
  }
  const since = unlearnt && !busy ? ` ${count(unlearnt, "change")} since.` : "";
  byId("model").textContent = `${LEARNERS[kind] ?? kind}, ${standing}.${since}`;
  byId("note").textContent = model.note ?? "";
  byId("refit").textContent = busy ? "Refitting…" : "Refit now";
  byId("refit").disabled = busy || !study;
  const bars = [...(preparing ? [["Slides ready", slides.ready, slides.all]] : []), ...progress];
  fill(
    byId("progress"),
    bars.map(([text, value, max]) =>
      h(
        "label.bar",
        null,
        h("span", null, text),
        max > 0 && `${number(value)} / ${number(max)}`,
        h("progress", max ? { max, value } : null),
      ),
    ),
  );
}

function showExport({ export: { status, message }, preparing, study }) {
  const contents = study?.tiles
    ? "Class maps, each class's area and a report."
    : "Choices, heatmaps, merged nuclei and a report.";
  const usual = preparing ? "Available once every slide is prepared." : contents;
  Object.assign(byId("exported"), {
    textContent: status === "failed" ? `The export failed. ${message}` : message || usual,
    className: status === "failed" ? "caution" : "quiet",
  });
  byId("report").hidden = status !== "done";
  byId("export").textContent = status === "running" ? "Exporting…" : "Export results";
  byId("export").disabled = status === "running" || preparing || !study;
}
