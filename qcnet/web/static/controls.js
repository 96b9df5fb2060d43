// The viewer's toolbar and its card of layers.

import { button, fill, h, kbd, swatch } from "./dom.js";
import { labels } from "./labels.js";
import { QUALITY_COLOURS } from "./maps.js";
import { live } from "./server.js";

const TOOLS = [
  { key: "V", text: "Move", value: "move" },
  { key: "B", text: "Brush", value: "brush" },
  { key: "R", text: "Rectangle", value: "rectangle" },
  { key: "F", text: "Freehand", value: "freehand" },
];

let chosen = null;

/** The tool, label and layers in use, which carry over from slide to slide. */
export function choices() {
  const { outlined, classes } = live.state.study;
  const outlines = new Set(Array(outlined ? classes : 0).keys());
  chosen ??= { tool: "move", label: 0, heatmap: "choice", opacity: 0.55, labels: true, outlines };
  return Object.assign(chosen, { hidden: false });
}

/** Buttons of which one is pressed, and the keys that press them. */
function picker(name, options, field, changed) {
  const show = () =>
    buttons.forEach((each, index) => (each.ariaPressed = options[index].value === chosen[field]));
  const pick = (value) => () => {
    chosen[field] = value;
    show();
    changed();
  };
  const buttons = options.map(({ key, text, colour, value }) =>
    h("button", { onclick: pick(value) }, kbd(key), colour && swatch(colour), text),
  );
  show();
  return {
    buttons,
    pick,
    element: h("div.picker", { role: "group", "aria-label": name }, buttons),
    keys: Object.fromEntries(options.filter((o) => o.key).map((o) => [o.key, pick(o.value)])),
  };
}

export function toolbar(changed, undo) {
  const tools = picker("Tool", TOOLS, "tool", changed);
  const options = labels().map((label) => ({ ...label, value: label.code }));
  const pens = picker("Label", options, "label", () => chosen.tool === "move" && tools.keys.B());
  return {
    element: h("div.toolbar", null, tools.element, pens.element, button("U", "Undo", undo)),
    keys: { ...tools.keys, ...pens.keys, U: undo },
  };
}

export function layerCard(maps, changed) {
  const classes = labels().filter((label) => label.isClass);
  const legend = h("div.legend");
  const kinds = [
    ["Off", null],
    [live.state.study.tiles ? "Class" : "Choice", "choice"],
    ["Quality", "quality"],
  ];
  const options = kinds.map(([text, value]) => ({ text, value }));
  const heatmaps = picker("Heatmap", options, "heatmap", () => (update(), changed()));
  const check = (checked, set, ...text) => {
    const onchange = (event) => (set(event.target.checked), changed());
    return h("label.check", null, h("input", { type: "checkbox", checked, onchange }), ...text);
  };
  const outline = ({ code, colour, text }) =>
    check(
      chosen.outlines.has(code),
      (on) => chosen.outlines[on ? "add" : "delete"](code),
      swatch(colour),
      text,
    );
  const opacity = h("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    value: chosen.opacity,
    oninput: () => ((chosen.opacity = opacity.valueAsNumber), changed()),
  });

  function update() {
    heatmaps.buttons[2].hidden = !maps.pictures.quality;
    fill(legend, chosen.heatmap && key(chosen.heatmap, maps, classes));
  }

  function cycle() {
    const open = kinds.map(([, value]) => value).filter((value) => !value || maps.pictures[value]);
    heatmaps.pick(open[(open.indexOf(chosen.heatmap) + 1) % open.length])();
  }

  const element = h(
    "details.layers",
    { open: true },
    h("summary", null, "Layers"),
    live.state.study.outlined && [h("h2", null, "Outlines"), ...classes.map(outline)],
    h("h2", null, "Heatmap", kbd("M")),
    heatmaps.element,
    legend,
    h("label.check", null, "Opacity", opacity),
    check(chosen.labels, (on) => (chosen.labels = on), "Labelled patches"),
  );
  return { element, update, keys: { M: cycle } };
}

/** What the heatmap's colours mean. */
function key(heatmap, maps, classes) {
  const { tiles, uncertain, rejected, unjudged } = live.state.study;
  if (!maps.pictures[heatmap] && tiles)
    return h("p.quiet", null, "It appears once two classes have a sample.");
  if (!maps.pictures[heatmap])
    return h("p.quiet", null, "It appears once a model has scored this slide.");
  if (heatmap === "quality") {
    const style = `background: linear-gradient(to right, ${QUALITY_COLOURS})`;
    return [
      h("div.ramp", { style }),
      h("p.spread.quiet", null, ["0", "Estimated Dice", "1"].map(span)),
    ];
  }
  const row = (colours, text) => h("li", null, colours.slice(0, 4).map(swatch), span(text));
  return h(
    "ul.rows",
    null,
    classes.map(({ colour, text }) => row([colour], text)),
    row(uncertain, "Uncertain"),
    maps.pictures.quality && row(rejected, "None looks right"),
    row([unjudged], "Not judged"),
  );
}

const span = (text) => h("span", null, text);
