// The viewer's toolbar, and the dialog in which classes are added and renamed.

import { button, fill, h, kbd, swatch } from "./dom.js";
import { classes, classifying, labels } from "./labels.js";
import { poll, post } from "./server.js";
import { undoButton } from "./steps.js";

const TOOLS = [
  { key: "V", text: "Move", value: "move" },
  { key: "B", text: "Brush", value: "brush" },
  { key: "R", text: "Rectangle", value: "rectangle" },
  { key: "F", text: "Freehand", value: "freehand" },
];

/** The tool, label and layers in use, which carry over from slide to slide. */
export const chosen = {
  tool: "move",
  label: 0,
  heatmap: "choice",
  opacity: 0.55,
  labels: true,
  /** What the outlines' colours tell: "candidate", "verdict" or "type". Null hides them. */
  colouring: "candidate",
  /** The candidate whose verdicts or types are shown. Empty for the merged result. */
  source: "",
  /** Groups of outlines that are switched off, as "colouring/position". */
  off: new Set(),
};

/** Buttons of which one is pressed, that set a field of `settings`, and the keys that press them. */
export function picker(name, options, settings, field, changed) {
  const show = () =>
    buttons.forEach((each, index) => (each.ariaPressed = options[index].value === settings[field]));
  const pick = (value) => () => {
    settings[field] = value;
    show();
    changed();
  };
  const buttons = options.map(({ key, text, colour, value }) =>
    h("button", { onclick: pick(value) }, kbd(key), colour && swatch(colour), text),
  );
  const cycle = () => {
    const at = options.findIndex(({ value }) => value === settings[field]);
    pick(options[(at + 1) % options.length].value)();
  };
  show();
  return {
    cycle,
    element: h("div.picker", { role: "group", "aria-label": name }, buttons),
    keys: Object.fromEntries(options.filter((o) => o.key).map((o) => [o.key, pick(o.value)])),
  };
}

export function toolbar(changed, nextWorst) {
  const element = h("div.toolbar");
  const tools = picker("Tool", TOOLS, chosen, "tool", changed);
  let pens;
  function update() {
    const options = labels().map((label) => ({ ...label, value: label.code }));
    pens = picker(
      "Label",
      options,
      chosen,
      "label",
      () => chosen.tool === "move" && tools.keys.B(),
    );
    const worst = button("W", classifying() ? "Least sure" : "Next worst", nextWorst);
    const edit = classifying() && button(null, "Classes…", editClasses);
    fill(element, tools.element, pens.element, edit, h("div.last", worst, undoButton()));
  }
  update();
  return { element, update, keys: () => ({ ...tools.keys, ...pens.keys }) };
}

function editClasses() {
  const [rows, problem] = [h("div.classes"), h("p.caution", { role: "alert" })];
  const dialog = h(
    "dialog",
    { onclose: () => dialog.remove() },
    h("h1", "Classes"),
    h("p.quiet", "A renamed class keeps its answers."),
    rows,
    problem,
    button("Esc", "Close", () => dialog.close()),
  );
  const row = ({ code = null, colour = "transparent", text = "" }) => {
    const name = text ? `Name of ${text}` : "New class";
    const input = h("input", {
      value: text,
      placeholder: name,
      "aria-label": name,
      required: true,
    });
    const onsubmit = async (event) => {
      event.preventDefault();
      try {
        await post("classes", { code, name: input.value.trim() });
        await poll();
        show();
      } catch (error) {
        problem.textContent = error.message;
      }
    };
    return h("form", { onsubmit }, swatch(colour), input, h("button", text ? "Rename" : "Add"));
  };
  function show() {
    problem.textContent = "";
    fill(rows, [...classes(), {}].map(row))
      .querySelector("form:last-child input")
      .focus();
  }
  document.body.append(dialog);
  dialog.showModal();
  show();
}
