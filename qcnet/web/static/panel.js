// The panel beside every view: labels given, measured accuracy, the model and the export.

import { byId, count, fill, h, legend, number, patches, percent, span } from "./dom.js";
import { classifying, labels } from "./labels.js";
import { fractionRows } from "./layers.js";
import { complain, live, poll, post } from "./server.js";

/** With fewer audit answers than this, a figure says too little to be shown. */
const WORTH_READING = 10;
/** With more labels than this, only those that have been given are listed. */
const LISTED = 6;
const LEARNERS = {
  scorer: "Scorer",
  cnn: "CNN",
  svm: "SVM",
  rf: "Random forest",
  tile_forest: "Random forest",
};

const [refit, exporter] = ["refit", "export"].map((job) =>
  Object.assign(/** @type {HTMLButtonElement} */ (byId(job)), {
    onclick: () => post(job).then(poll, complain),
  }),
);
const [aim, width] = ["aim", "width"].map((id) => /** @type {HTMLSelectElement} */ (byId(id)));
aim.onchange = () => (post("aim", { aim: aim.value }).catch(complain).then(poll), aim.blur());
width.onchange = () => (showAccuracy(live.state), width.blur());

/** @type {(state: State, before: State) => void} */
export function showPanel(state, before) {
  const changed = (...parts) =>
    parts.some((part) => JSON.stringify(state[part]) !== JSON.stringify(before?.[part]));
  if (changed("name", "who")) {
    byId("name").textContent = state.name;
    document.title = `${state.name} · qcnet`;
    document.forms[0].who.placeholder = state.who;
  }
  if (changed("labels", "patches", "fractions", "study")) showLabels(state);
  if (changed("audit", "study")) showAudit(state);
  if (changed("aim", "accuracy", "study")) showAccuracy(state);
  if (changed("model", "progress", "study", "slides", "preparing")) showModel(state);
  if (changed("export", "preparing", "study")) showExport(state);
}

/** @param {State} state */
function showLabels({ labels: given, patches: all, fractions, study }) {
  byId("given").textContent = number(given.reduce((sum, each) => sum + each, 0));
  byId("patches").textContent = `of ${patches(all)}`;
  const row = ({ code, colour, text }) =>
    (given[code] || study.answers.length <= LISTED) && [colour, text, number(given[code] ?? 0)];
  fill(byId("tally"), study && legend(labels().map(row)));
  fill(
    byId("fractions"),
    fractions && [
      h("h2", "Share of all tissue"),
      legend(fractionRows(fractions).filter(([, , figure]) => figure)),
    ],
  );
}

/** @param {Measured} measured */
function interval({ name, value, low, high }) {
  const range = `${percent(low)} to ${percent(high)}`;
  return h(
    "div.measured",
    h("p.spread", h("span", `${name} `, h("b", percent(value))), h("span.quiet", range)),
    h(
      "div.interval",
      { role: "img", "aria-label": `95% interval ${range}` },
      h("span", { style: `left: ${100 * low}%; right: ${100 * (1 - high)}%` }),
      h("i", { style: `left: ${100 * value}%` }),
    ),
  );
}

const tooEarly = (view, given = 0) =>
  h("p.quiet", `Not yet. ${view} has had ${count(given, "answer")} to random questions.`);

/** @param {State} state */
function showAudit({ audit }) {
  if (!(audit?.count >= WORTH_READING))
    return fill(byId("audit"), tooEarly("Review", audit?.count));
  const basis = `On ${count(audit.count, "random answer")}, with a 95% interval.`;
  fill(
    byId("audit"),
    interval(audit),
    [basis, ...audit.findings].map((text) => h("p.quiet", text)),
  );
}

/** @param {State} state */
function showAccuracy({ aim: chosen, accuracy, study }) {
  aim.value = chosen;
  for (const id of ["nuclei", "nuclei-link"]) byId(id).hidden = !study?.judgesNuclei;
  const measured = accuracy?.count >= WORTH_READING && accuracy.figures.length > 0;
  const needed = accuracy?.needed[width.value] ?? null;
  width.parentElement.hidden = !measured || needed === null || chosen !== "result";
  if (!measured) return fill(byId("accuracy"), tooEarly("Nuclei", accuracy?.count));
  const basis = `By your judgement in ${count(accuracy.count, "random answer")}, with 95% intervals.`;
  const lacking = accuracy.figures.length < 3 && " Recall and F1 need more fields.";
  const figures = [...accuracy.figures, ...accuracy.candidates];
  fill(byId("accuracy"), figures.map(interval), h("p.quiet", basis, lacking));
  byId("needed").textContent = needed
    ? `needs about ${count(needed, "more answer")}`
    : "is reached";
}

/** @param {State} state */
function showModel({ model, progress, study, slides, preparing }) {
  const { fitted, busy, unlearnt } = model;
  const kind = fitted?.kind ?? model.learner;
  let standing = "not fitted yet";
  if (fitted) {
    standing = fitted.round === null ? "pretrained" : `fitted to ${count(fitted.labels, "label")}`;
  }
  const since = unlearnt && !busy ? ` ${count(unlearnt, "change")} since.` : "";
  byId("model").textContent = `${LEARNERS[kind] ?? kind}, ${standing}.${since}`;
  byId("advice").textContent = model.advice ?? "";
  byId("note").textContent = model.note ?? "";
  refit.textContent = busy ? "Refitting…" : "Refit now";
  refit.disabled = busy || !study;
  const bar = ([text, value, max]) =>
    h(
      "label.bar",
      span(text),
      max > 0 && `${number(value)} / ${number(max)}`,
      h("progress", max ? { max, value } : null),
    );
  fill(
    byId("progress"),
    preparing && bar(["Slides ready", slides.ready, slides.all]),
    progress.map(bar),
  );
}

/** @param {State} state */
function showExport({ export: { status, message, report, current }, preparing, study }) {
  const running = status === "running";
  const stale = report && !current && !running;
  let text = classifying()
    ? "Class maps, each class's area and a report."
    : "Choices, heatmaps, merged nuclei and a report.";
  if (preparing) text = "Available once every slide is prepared.";
  if (report && !running)
    text = current
      ? message || "Up to date with your answers."
      : "Out of date: the answers have changed since.";
  if (status === "failed") text = `The export failed. ${message}`;
  Object.assign(byId("exported"), {
    textContent: text,
    className: stale || status === "failed" ? "caution" : "quiet",
  });
  byId("report").hidden = !report || running;
  exporter.textContent = running ? "Exporting…" : "Export results";
  exporter.disabled = running || preparing || !study;
}
