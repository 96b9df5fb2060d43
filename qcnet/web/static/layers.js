// The viewer's card of layers, with what their colours mean.

import { picker } from "./controls.js";
import { fill, h, kbd, legend, percent, span, swatch } from "./dom.js";
import { NUCLEUS_VERDICTS, classes, classifying } from "./labels.js";
import { QUALITY_COLOURS, rgb } from "./maps.js";
import { live } from "./server.js";

const MISSED = { text: "Missed (×)", colour: "#ffffff" };

/** The same hue at full brightness, without which a thin line is lost on a dark nucleus. */
function bright(colour) {
  const channels = rgb(colour);
  return `rgb(${channels.map((value) => (255 * value) / (Math.max(...channels) || 1))})`;
}

/** The name and colour of each group of outlines that the server sends for a colouring. */
export function outlineGroups(colouring) {
  if (classifying() || !colouring) return [];
  if (colouring === "verdict") return [...NUCLEUS_VERDICTS, MISSED];
  const groups = colouring === "candidate" ? classes() : live.state.cellTypes;
  return groups.map(({ text, colour }) => ({ text, colour: bright(colour) }));
}

/** `layers` holds what is switched on. `update` takes the slide's summary, or null. */
export function layerCard(layers, maps, changed) {
  const body = h("div");
  const keys = {};
  let summary = null;
  const redraw = () => (show(), changed());
  const check = (checked, set, ...text) => {
    const onchange = (event) => (set(event.target.checked), changed());
    return h("label.check", h("input", { type: "checkbox", checked, onchange }), ...text);
  };
  const opacity = h("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    value: layers.opacity,
    oninput: () => ((layers.opacity = opacity.valueAsNumber), changed()),
  });
  const source = h(
    "select",
    {
      "aria-label": "Whose nuclei",
      onchange: () => ((layers.source = source.value), source.blur(), changed()),
    },
    live.state.study.judgesNuclei && h("option", { value: "" }, "The merged result"),
    classes().map(({ code, text }) => h("option", { value: code }, text)),
  );
  if (!live.state.study.judgesNuclei) layers.source ||= "0";
  source.value = layers.source;

  function choice(name, key, field, kinds) {
    const options = kinds.filter(Boolean).map(([text, value]) => ({ text, value }));
    const { element, cycle } = picker(name, options, layers, field, redraw);
    keys[key] = cycle;
    return [h("h2", name, kbd(key)), element];
  }

  function outlines() {
    const { colouring, off } = layers;
    const group = ({ text, colour }, index) => {
      const name = `${colouring}/${index}`;
      return (
        text &&
        check(!off.has(name), (on) => off[on ? "delete" : "add"](name), swatch(colour), text)
      );
    };
    const judged = live.state.study.judgesNuclei && ["Verdict", "verdict"];
    return [
      choice("Outlines", "C", "colouring", [
        ["Off", null],
        ["Source", "candidate"],
        judged,
        ["Type", "type"],
      ]),
      colouring && colouring !== "candidate" && source,
      outlineGroups(colouring).map(group),
    ];
  }

  function show() {
    const offered = (text, value) => maps.heatmaps.includes(value) && [text, value];
    fill(
      body,
      !classifying() && outlines(),
      choice("Heatmap", "M", "heatmap", [
        ["Off", null],
        [classifying() ? "Class" : "Choice", "choice"],
        offered("Quality", "quality"),
        offered("Unusable", "cause"),
      ]),
      h("div.legend", layers.heatmap && meaning(layers.heatmap, maps, summary)),
    );
  }

  show();
  const element = h(
    "details.layers",
    { open: true },
    h("summary", "Layers"),
    body,
    h("label.check", "Opacity", opacity),
    check(layers.labels, (on) => (layers.labels = on), "Labelled patches"),
  );
  // Replacing a control between its press and its release would lose the click.
  const released = () => (element.matches(":active") ? requestAnimationFrame(released) : show());
  return { element, keys, update: (latest) => ((summary = latest), released()) };
}

/** What a heatmap's colours mean. */
function meaning(heatmap, maps, summary) {
  const { metric, uncertain, rejected, unjudged } = live.state.study;
  if (!maps.heatmaps.includes(heatmap)) {
    const when = classifying() ? "two classes have a sample" : "a model has scored this slide";
    return h("p.quiet", `It appears once ${when}.`);
  }
  if (heatmap === "cause")
    return legend(summary.causes.map(({ colour, name, share }) => [colour, name, percent(share)]));
  if (heatmap === "quality") {
    const style = `background: linear-gradient(to right, ${QUALITY_COLOURS})`;
    return [
      h("div.ramp", { style }),
      h("p.spread.quiet", ["0", `Estimated ${metric}`, "1"].map(span)),
    ];
  }
  return [
    legend([
      ...fractionRows(summary.fractions ?? []),
      [uncertain, "Uncertain"],
      maps.heatmaps.includes("quality") && [rejected, "None looks right"],
      [unjudged, "Not judged"],
    ]),
    summary.fractions && h("p.quiet", "Shares of this slide's tissue."),
  ];
}

/** A legend's row for each class, with its share of the tissue where it has one. */
export function fractionRows(fractions) {
  const figure = (share) => Number.isFinite(share) && percent(share, 1);
  return classes().map(({ code, colour, text }) => [colour, text, figure(fractions[code])]);
}
