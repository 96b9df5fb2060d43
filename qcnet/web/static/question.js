// One question: its panels of outlines side by side, zoomed together, and the buttons that answer.

import { button, cleared, coordinates, fill, h, hint, scaleBar } from "./dom.js";
import { zoomKeys } from "./keys.js";
import { NUCLEUS_VERDICTS, classes, verdicts } from "./labels.js";
import { decodeOutlines } from "./outlines.js";
import { bytes, picture } from "./server.js";

/** The same in every panel, and no candidate's own: context, what to judge, and what is absent. */
const PENS = [
  { strokeStyle: "#d8ffe099", width: 1 },
  { strokeStyle: "#2bff4f", width: 1.75 },
  { strokeStyle: "#ffee00", width: 1.75 },
];
/** A key pressed sooner after a question appears was meant for the one before. */
const GLANCE_MS = 250;
const MARK_PX = 12;
const MOST_ZOOM = 12;
const GAP_PX = 12;
const CAPTION_PX = 48;

/**
 * The question with its picture and outlines, ready to draw, or with an error.
 * @type {(question: Question) => Promise<Question>}
 */
export const loaded = (question) =>
  Promise.all([picture(question.pictureRoute), bytes(question.outlinesRoute)]).then(
    ([image, buffer]) => ({ ...question, picture: image, outlines: decodeOutlines(buffer) }),
    (error) => ({ ...question, error }),
  );

/** The title, and the choices by position. The first `captions` of them go under the panels. */
function wording({ kind, panels }) {
  if (kind === "field") {
    const choices = [{ key: "Enter", text: "" }];
    return {
      title: "Click each nucleus centred in the square that lacks a right outline of its own",
      choices,
    };
  }
  if (kind === "nucleus") {
    const choices = NUCLEUS_VERDICTS.map((each, code) => ({ ...each, key: `${code + 1}` }));
    return { title: "Does this outline match one nucleus?", choices };
  }
  if (!panels) return { title: "What is this patch?", choices: classes() };
  const text = panels > 1 ? "This one is best" : "This is acceptable";
  const own = Array.from({ length: panels }, (_, index) => ({ key: `${index + 1}`, text }));
  const title =
    panels > 1 ? "Which outlines fit the nuclei best?" : "Do the outlines fit the nuclei?";
  return { title, choices: [...own, ...verdicts()], captions: panels };
}

export class QuestionBoard {
  /** @type {Question} */
  question = null;
  keys = {};
  #layout = "";
  #canvases = [];
  #buttons = [];
  #shownAt = 0;
  #marks = []; // level-0 points clicked in a field
  #zoom = 1;
  #corner = [0, 0]; // of what is shown, as shares of the whole picture
  #bare = false;
  #uniform = false;
  #scale = scaleBar();
  #panels = h("div.panels");
  #place = h("span.readout");
  element = h("div.board");

  /** `answer` gets the position of the choice made, and the marks. `more` are further buttons. */
  constructor(answer, ...more) {
    this.answer = answer;
    this.more = more;
    new ResizeObserver(() => this.#arrange()).observe(this.#panels);
  }

  /** @param {Question} question */
  show(question) {
    this.question = question;
    this.#lay(wording(question));
    this.#buttons.forEach((each, index) =>
      each.classList.toggle("given", index === question.given),
    );
    this.#place.textContent = `${question.id}  ·  ${coordinates(question.box[0], question.box[1])}`;
    this.#bare = false;
    this.#mark(question.marks ?? []);
    this.#look(1, [0, 0]);
    this.#shownAt = performance.now();
    Object.assign(this.element.dataset, { question: question.key, kind: question.kind });
  }

  /** Whether the question had been on screen long enough for this event to be about it. */
  seen({ timeStamp }) {
    return timeStamp - this.#shownAt >= GLANCE_MS;
  }

  hold(key, down) {
    if (key === "H") this.#bare = down;
    this.#draw();
    return true;
  }

  #lay({ title, choices, captions = 0 }) {
    if (this.#layout === (this.#layout = JSON.stringify([title, choices]))) return;
    const { kind, panels } = this.question;
    const choose = (index) => (event) => this.seen(event) && this.answer(index, this.#marks);
    this.#buttons = choices.map(({ key, text, meaning = "" }, index) =>
      Object.assign(button(key, h("span", text), choose(index)), { title: meaning }),
    );
    this.keys = {
      ...Object.fromEntries(choices.map(({ key }, index) => [key, choose(index)])),
      ...zoomKeys((factor) => this.#zoomAt([0.5, 0.5], factor)),
      0: () => this.#look(1, [0, 0]),
      O: () => this.hold("H", !this.#bare),
      D: () => ((this.#uniform = !this.#uniform), this.#draw()),
    };
    this.#canvases = Array.from({ length: panels || 1 }, () => this.#canvas());
    const figure = (canvas, index) =>
      h("figure", canvas, !index && this.#scale.element, captions && this.#buttons[index]);
    fill(this.#panels, this.#canvases.map(figure));
    fill(
      this.element,
      h("div.titlebar", h("h1", title), this.#place),
      this.#panels,
      h("div.verdicts", this.#buttons.slice(captions), h("span.gap"), this.more),
      h(
        "footer",
        panels > 1 && hint("D", "bright where they differ, × where one has nothing"),
        kind === "field" && hint("Click", "missed, merged, split or badly outlined"),
        panels > 0 && [hint("O", "outlines on or off"), hint("H", "hold to hide")],
        hint("+ −", "zoom"),
        hint("0", "all of it"),
      ),
    );
    this.#arrange();
  }

  #canvas() {
    const canvas = h("canvas", { role: "img", "aria-label": "The tissue" });
    const along = ({ offsetX, offsetY }) => [offsetX, offsetY].map((at) => at / canvas.clientWidth);
    let dragged = 0;
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.#zoomAt(along(event), 2 ** (-event.deltaY / (event.deltaMode ? 8 : 300)));
    };
    canvas.ondblclick = (event) =>
      this.question.kind === "field" || this.#zoomAt(along(event), this.#zoom > 3 ? 0 : 2);
    canvas.onclick = (event) =>
      this.question.kind === "field" &&
      dragged < 5 &&
      event.detail < 2 &&
      this.#click(along(event));
    canvas.onpointerdown = (event) => ((dragged = 0), canvas.setPointerCapture(event.pointerId));
    canvas.onpointermove = ({ pointerId, movementX, movementY }) => {
      if (!canvas.hasPointerCapture(pointerId)) return;
      dragged += Math.hypot(movementX, movementY);
      const moved = [movementX, movementY].map((by) => by / canvas.clientWidth / this.#zoom);
      this.#look(
        this.#zoom,
        this.#corner.map((at, axis) => at - moved[axis]),
      );
    };
    return canvas;
  }

  /** Mark a missed nucleus, or take away the mark that is there. */
  #click(along) {
    const { view, box } = this.question;
    const point = along.map(
      (share, axis) => view[axis] + view[axis + 2] * (this.#corner[axis] + share / this.#zoom),
    );
    const reach = (MARK_PX * view[2]) / this.#zoom / this.#canvases[0].clientWidth;
    const others = this.#marks.filter(([x, y]) => Math.hypot(x - point[0], y - point[1]) > reach);
    const inside = point.every((at, axis) => at >= box[axis] && at < box[axis] + box[axis + 2]);
    this.#mark(others.length === this.#marks.length && inside ? [...others, point] : others);
    this.#draw();
  }

  #mark(marks) {
    this.#marks = marks;
    if (this.question.kind !== "field") return;
    const text = marks.length ? `Done: ${marks.length} marked` : "Each has a right outline";
    this.#buttons[0].lastChild.textContent = text;
  }

  #zoomAt(along, factor) {
    const zoom = Math.min(MOST_ZOOM, Math.max(1, this.#zoom * factor));
    this.#look(
      zoom,
      this.#corner.map((at, axis) => at + along[axis] * (1 / this.#zoom - 1 / zoom)),
    );
  }

  #look(zoom, corner) {
    this.#zoom = zoom;
    this.#corner = corner.map((at) => Math.min(1 - 1 / zoom, Math.max(0, at)));
    this.#draw();
  }

  /** Use the number of columns that makes the panels largest. */
  #arrange() {
    const { clientWidth, clientHeight, style } = this.#panels;
    const count = this.#canvases.length;
    const caption = this.#panels.querySelector("button") ? CAPTION_PX : 0;
    const sides = this.#canvases.map((_, index) =>
      Math.min(clientWidth / (index + 1), clientHeight / Math.ceil(count / (index + 1)) - caption),
    );
    const side = Math.max(...sides);
    style.gridTemplateColumns = `repeat(${sides.indexOf(side) + 1}, ${Math.floor(side - GAP_PX)}px)`;
    this.#draw();
  }

  #draw() {
    const side = this.#canvases[0]?.clientWidth;
    if (!side) return;
    const { picture: image, outlines, view, box, mpp, panels } = this.question;
    const [left, top, width, height] = view;
    const [across, down] = [width, height].map((length) => (this.#zoom * side) / length);
    const pens = this.#uniform && panels > 1 ? [PENS[1], PENS[1]] : PENS;
    this.#scale.fit(mpp / across);
    this.#canvases.forEach((canvas, panel) => {
      const context = cleared(canvas, side, side);
      const stroke = (path, { strokeStyle, width: pixels }) => {
        Object.assign(context, { strokeStyle, lineJoin: "bevel", lineWidth: pixels / across });
        context.stroke(path);
      };
      context.scale(across, down);
      context.translate(-this.#corner[0] * width, -this.#corner[1] * height);
      context.drawImage(image, 0, 0, width, height);
      if (!this.#bare && panels) pens.forEach((pen, at) => stroke(outlines[panel][at].path, pen));
      // The surroundings are there for context, and are not being judged.
      context.rect(0, 0, width, height);
      context.rect(box[0] - left, box[1] - top, box[2], box[3]);
      context.fillStyle = "#15151f66";
      context.fill("evenodd");
      for (const [x, y] of this.#marks) {
        const ring = new Path2D();
        ring.arc(x - left, y - top, MARK_PX / across, 0, 2 * Math.PI);
        stroke(ring, { ...PENS[2], width: 3 });
      }
    });
  }
}
