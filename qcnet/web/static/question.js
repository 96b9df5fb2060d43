// One patch with its candidates side by side, zoomed together, and the buttons that answer.

import { button, cleared, h, hint, scaleBar } from "./dom.js";
import { labels } from "./labels.js";
import { fetchOutlines } from "./outlines.js";
import { call, live } from "./server.js";

/** The same for every candidate, and none of their own colours. */
const OUTLINE = "#2bff4f";
const MOST_ZOOM = 12;
const GAP_PX = 12;
const CAPTION_PX = 48;

export const routeOf = ({ slide, x, y }) => `slides/${slide}/patches/${x}/${y}`;

/** The question with its picture and outlines, ready to draw. */
export async function loaded(question) {
  const route = routeOf(question);
  const [picture, candidates] = await Promise.all([
    call(`${route}/picture`).then(async (reply) => createImageBitmap(await reply.blob())),
    fetchOutlines(`${route}/outlines`),
  ]);
  return { ...question, picture, candidates };
}

export class QuestionBoard {
  question = null;
  #zoom = 1;
  #corner = [0, 0]; // of what is shown, as shares of the whole picture
  #bare = false;
  #scale = scaleBar();

  /** `answer` gets the position of the choice made. `more` are further buttons. */
  constructor(answer, ...more) {
    const { outlined, classes } = live.state.study;
    const text = (label) => {
      if (!outlined || !label.isClass) return label.text;
      return classes > 1 ? "This one is best" : "This is acceptable";
    };
    this.buttons = labels().map((label) =>
      button(label.key, text(label), () => answer(label.code)),
    );
    this.keys = Object.fromEntries(
      labels()
        .filter(({ key }) => key)
        .map(({ key, code }) => [key, () => answer(code)]),
    );
    this.keys[0] = () => this.#look(1, [0, 0]);
    this.canvases = Array.from({ length: outlined ? classes : 1 }, () => this.#canvas());
    const figures = this.canvases.map((canvas, index) =>
      h("figure", null, canvas, !index && this.#scale.element, outlined && this.buttons[index]),
    );
    this.panels = h("div.panels", null, figures);
    const verdicts = this.buttons.slice(outlined ? classes : 0);
    this.element = h(
      "div.board",
      null,
      this.panels,
      h("div.verdicts", null, verdicts, more),
      h(
        "footer",
        null,
        outlined && hint("H", "hold to hide outlines"),
        hint("Scroll", "zoom"),
        hint("Drag", "move"),
        hint("0", "whole patch"),
      ),
    );
    new ResizeObserver(() => this.#arrange()).observe(this.panels);
  }

  show(question) {
    this.question = question;
    this.buttons.forEach((each, index) => each.classList.toggle("given", index === question.shown));
    this.#look(1, [0, 0]);
    this.element.dataset.patch = [question.id, question.x, question.y].join("/");
  }

  hold(key, down) {
    this.#bare = down;
    this.#draw();
    return true;
  }

  #canvas() {
    const canvas = h("canvas", { role: "img", "aria-label": "The patch" });
    const zoomAt = (event, factor) => {
      const zoom = Math.min(MOST_ZOOM, Math.max(1, this.#zoom * factor));
      const along = [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
      this.#look(
        zoom,
        this.#corner.map((at, axis) => at + along[axis] * (1 / this.#zoom - 1 / zoom)),
      );
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      zoomAt(event, 2 ** (-event.deltaY / (event.deltaMode ? 8 : 300)));
    };
    canvas.ondblclick = (event) => zoomAt(event, this.#zoom > 3 ? 0 : 2);
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      const moved = [event.movementX / canvas.clientWidth, event.movementY / canvas.clientHeight];
      this.#look(
        this.#zoom,
        this.#corner.map((at, axis) => at - moved[axis] / this.#zoom),
      );
    };
    return canvas;
  }

  #look(zoom, corner) {
    this.#zoom = zoom;
    this.#corner = corner.map((at) => Math.min(1 - 1 / zoom, Math.max(0, at)));
    this.#draw();
  }

  /** Use the number of columns that makes the panels largest. */
  #arrange() {
    const { clientWidth, clientHeight, style } = this.panels;
    const count = this.canvases.length;
    const sides = this.canvases.map((_, index) =>
      Math.min(
        clientWidth / (index + 1),
        clientHeight / Math.ceil(count / (index + 1)) - CAPTION_PX,
      ),
    );
    const side = Math.max(...sides);
    style.gridTemplateColumns = `repeat(${sides.indexOf(side) + 1}, ${Math.floor(side - GAP_PX)}px)`;
    this.#draw();
  }

  #draw() {
    const side = this.canvases[0].clientWidth;
    if (!this.question || !side) return;
    const { picture, candidates, view, box, mpp } = this.question;
    const [left, top, width, height] = view;
    const [across, down] = [width, height].map((length) => (this.#zoom * side) / length);
    this.#scale.fit(mpp / across);
    this.canvases.forEach((canvas, index) => {
      const context = cleared(canvas, side, side);
      context.scale(across, down);
      context.translate(-this.#corner[0] * width, -this.#corner[1] * height);
      context.drawImage(picture, 0, 0, width, height);
      if (!this.#bare && candidates[index]) {
        Object.assign(context, {
          strokeStyle: OUTLINE,
          lineJoin: "bevel",
          lineWidth: 1.5 / across,
        });
        context.stroke(candidates[index].path);
      }
      // The surroundings are there for context, and are not being judged.
      context.rect(0, 0, width, height);
      context.rect(box[0] - left, box[1] - top, box[2], box[3]);
      context.fillStyle = "#15151f66";
      context.fill("evenodd");
    });
  }
}
