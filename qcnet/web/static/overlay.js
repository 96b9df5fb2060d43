// All that is drawn over the slide: the heatmap, labels, outlines and the shape being drawn.

import { cleared, h } from "./dom.js";
import { rgb } from "./maps.js";
import { Blocks } from "./outlines.js";
import { complain, live } from "./server.js";

/** Microns per screen pixel beyond which a nucleus is too small to outline. */
const OUTLINES_UP_TO = 2;
/** More points than this are not stroked in every frame. Their last picture is moved instead. */
const LIVE_POINTS = 20_000;
const SETTLE_MS = 50;
const BORDERS_FROM_PX = 14;
const HEATMAP_THINS_PX = 70;

/** The same hue at full brightness, without which a thin line is lost on a dark nucleus. */
function bright(colour) {
  const channels = rgb(colour);
  return `rgb(${channels.map((value) => (255 * value) / (Math.max(...channels) || 1))})`;
}

export class Overlay {
  element = h("canvas.overlay");
  /** Level-0 points of the region being drawn, and its colour. */
  sketch = null;
  /** A patch to frame, as [x, y]. */
  marked = null;
  /** Level-0 x, y, width and height of what is on screen, and screen pixels to each of them. */
  view = null;
  #strokes = { canvas: h("canvas"), view: null, key: "", blocks: new Set() };
  #timer = 0;
  #frame = 0;

  /** `layers` holds what the user has switched on. `ondraw` hears how the outlines stand. */
  constructor(frame, maps, layers, ondraw) {
    Object.assign(this, { frame, maps, layers, ondraw });
    const onerror = (error) => complain(`Some outlines are missing. ${error.message}`);
    this.blocks = new Blocks(frame, () => this.redraw(), onerror);
  }

  /** Draw before the next frame, once however often this is called. */
  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.draw());
  }

  close() {
    this.view = null;
    this.blocks.stop();
  }

  draw(view = this.view, settled = false) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (!(this.view = view)) return;
    const context = cleared(this.element);
    const { heatmap, opacity, hidden } = this.layers;
    context.save();
    context.beginPath();
    context.rect(...this.#onScreen(0, 0, ...this.frame.size));
    context.clip();
    // The heatmap thins out as patches fill the screen, or it would hide the tissue being judged.
    const thinning = Math.min(
      1,
      Math.max(0.2, HEATMAP_THINS_PX / (this.frame.patch[0] * view.scale)),
    );
    if (!hidden) this.#cells(context, this.maps.pictures[heatmap], opacity * thinning);
    if (!hidden && this.layers.labels) this.#labels(context);
    const outlines = this.#outlines(context, settled);
    context.restore();
    if (this.marked) {
      const box = new Path2D();
      box.rect(...this.#onScreen(...this.marked, ...this.frame.patch));
      this.#twoTone(context, box, "#fff");
    }
    if (this.sketch) this.#sketch(context);
    this.ondraw(outlines);
  }

  #onScreen(x, y, width = 0, height = 0) {
    const { view } = this;
    return [x - view.x, y - view.y, width, height].map((length) => length * view.scale);
  }

  /** The first column and row in view, and how many there are of each. */
  #cellsInView() {
    const { view, maps, frame } = this;
    const span = (from, length, side, limit) => {
      const first = Math.max(0, Math.floor(from / side));
      return [first, Math.min(limit, Math.ceil((from + length) / side)) - first];
    };
    const [column, columns] = span(view.x, view.width, frame.patch[0], maps.columns);
    const [row, rows] = span(view.y, view.height, frame.patch[1], maps.rows);
    return [column, row, columns, rows];
  }

  #cells(context, picture, opacity) {
    const cells = this.#cellsInView();
    if (!picture || !opacity || cells[2] <= 0 || cells[3] <= 0) return;
    const box = cells.map((value, index) => value * this.frame.patch[index % 2]);
    Object.assign(context, { globalAlpha: opacity, imageSmoothingEnabled: false });
    context.drawImage(picture, ...cells, ...this.#onScreen(...box));
    context.globalAlpha = 1;
  }

  /** Solid from afar. Closer in, a tint and a border, so that the tissue can still be judged. */
  #labels(context) {
    const { maps, frame } = this;
    const side = frame.patch[0] * this.view.scale;
    this.#cells(context, maps.pictures.labels, Math.min(0.9, Math.max(0.08, 25 / side)));
    if (side < BORDERS_FROM_PX) return;
    const [column, row, columns, rows] = this.#cellsInView();
    const borders = new Map();
    const inset = side < 40 ? 1.5 : 3;
    for (let down = row; down < row + rows; down += 1) {
      for (let across = column; across < column + columns; across += 1) {
        const cell = down * maps.columns + across;
        const colour = live.state.study.colours[maps.labels[cell]];
        if (!colour) continue;
        const [x, y, width, height] = this.#onScreen(...maps.corner(cell), ...frame.patch);
        if (!borders.has(colour)) borders.set(colour, new Path2D());
        borders.get(colour).rect(x + inset, y + inset, width - 2 * inset, height - 2 * inset);
      }
    }
    for (const [colour, path] of borders) this.#twoTone(context, path, colour, inset);
  }

  /** Returns "off", "far", "loading" or "shown". */
  #outlines(context, settled) {
    const { view, layers } = this;
    const microns = this.frame.mpp[0] / view.scale;
    if (!layers.outlines.size || microns > OUTLINES_UP_TO) {
      this.blocks.stop();
      return layers.outlines.size ? "far" : "off";
    }
    const blocks = this.blocks.covering(view);
    if (layers.hidden) return "off";
    const strokes = this.#strokes;
    const key = JSON.stringify([view, [...layers.outlines]]);
    const points = blocks.flatMap((block) => block.candidates).reduce((n, c) => n + c.points, 0);
    clearTimeout(this.#timer);
    if (key !== strokes.key) {
      if (settled || points < LIVE_POINTS || !strokes.view) {
        cleared(strokes.canvas, this.element.clientWidth, this.element.clientHeight);
        Object.assign(strokes, { view, key, blocks: new Set() });
      } else {
        this.#timer = setTimeout(() => this.draw(this.view, true), SETTLE_MS);
      }
    }
    if (key === strokes.key) {
      for (const block of blocks) if (!strokes.blocks.has(block)) this.#stroke(block, microns);
    }
    const { x, y, width, height } = strokes.view;
    context.drawImage(strokes.canvas, ...this.#onScreen(x, y, width, height));
    return this.blocks.busy || key !== strokes.key ? "loading" : "shown";
  }

  #stroke(block, microns) {
    const { canvas, blocks } = this.#strokes;
    const context = canvas.getContext("2d");
    const [x, y] = this.#onScreen(block.x, block.y).map((value) => value * devicePixelRatio);
    const scale = this.view.scale * devicePixelRatio;
    context.setTransform(scale, 0, 0, scale, x, y);
    // A line of one device pixel is many times quicker to draw than a wider one.
    context.lineWidth = (microns > 0.4 ? 0.99 : 1.75 * devicePixelRatio) / scale;
    context.lineJoin = "bevel";
    block.candidates.forEach(({ path }, index) => {
      context.strokeStyle = bright(live.state.study.colours[index]);
      if (this.layers.outlines.has(index)) context.stroke(path);
    });
    blocks.add(block);
  }

  #sketch(context) {
    const path = new Path2D();
    for (const point of this.sketch.points) path.lineTo(...this.#onScreen(...point));
    path.closePath();
    context.fillStyle = `${this.sketch.colour}55`;
    context.fill(path);
    this.#twoTone(context, path, this.sketch.colour);
  }

  /** A line with a dark edge, which shows on tissue and on any heatmap. */
  #twoTone(context, path, colour, width = 2) {
    Object.assign(context, { strokeStyle: "#15151f", lineWidth: width + 1.5 }).stroke(path);
    Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(path);
  }
}
