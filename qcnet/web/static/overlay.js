// All that is drawn over the slide: the heatmap, labels, outlines and the shape being drawn.

import { cleared, h } from "./dom.js";
import { outlineGroups } from "./layers.js";
import { Blocks } from "./outlines.js";
import { bytes, complain, live } from "./server.js";

/** Microns per screen pixel beyond which a nucleus is too small to outline. */
const OUTLINES_UP_TO = 2;
/** More points than this are not stroked in every frame. Their last picture is moved instead. */
const LIVE_POINTS = 20_000;
const SETTLE_MS = 50;
const BORDERS_FROM_PX = 14;
const HEATMAP_THINS_PX = 70;

export class Overlay {
  element = h("canvas.overlay");
  /** Level-0 points of the region being drawn, and its colour. */
  sketch = null;
  /** A patch to frame, as [x, y]. */
  marked = null;
  /** Level-0 x, y, width and height of what is on screen, and screen pixels to each of them. */
  view = null;
  /** Every layer is off for the moment. */
  hidden = false;
  /** @type {Blocks} */
  blocks = null;
  #query = "";
  #strokes = { canvas: h("canvas"), view: null, key: "", blocks: new Set() };
  #timer = 0;
  #request = 0;

  /** `layers` holds what the user has switched on. `ondraw` hears how the outlines stand. */
  constructor(frame, maps, layers, ondraw) {
    /** @type {Frame} */
    this.frame = frame;
    this.maps = maps;
    this.layers = layers;
    this.ondraw = ondraw;
  }

  /** Draw before the next frame, once however often this is called. */
  redraw() {
    this.#request ||= requestAnimationFrame(() => this.draw());
  }

  close() {
    this.view = null;
    this.blocks?.stop();
  }

  draw(view = this.view, settled = false) {
    cancelAnimationFrame(this.#request);
    this.#request = 0;
    if (!(this.view = view)) return;
    const context = cleared(this.element);
    const { heatmap, opacity, labels } = this.layers;
    context.save();
    context.beginPath();
    context.rect(...this.#onScreen(0, 0, this.frame.size));
    context.clip();
    // The heatmap thins out as patches fill the screen, or it would hide the tissue being judged.
    const thinning = Math.min(
      1,
      Math.max(0.2, HEATMAP_THINS_PX / (this.frame.patch[0] * view.scale)),
    );
    if (!this.hidden) this.#cells(context, this.maps.picture(heatmap), opacity * thinning);
    if (!this.hidden && labels) this.#labels(context);
    const outlines = this.#outlines(context, settled);
    context.restore();
    if (this.marked) {
      const box = new Path2D();
      box.rect(...this.#onScreen(this.marked[0], this.marked[1]));
      this.#twoTone(context, box, "#fff");
    }
    if (this.sketch) this.#sketch(context);
    this.ondraw(outlines);
  }

  /** @returns {[number, number, number, number]} */
  #onScreen(x, y, [width, height] = this.frame.patch) {
    const { view } = this;
    const { scale } = view;
    return [(x - view.x) * scale, (y - view.y) * scale, width * scale, height * scale];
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
    const [x, y, width, height] = cells.map((value, index) => value * this.frame.patch[index % 2]);
    Object.assign(context, { globalAlpha: opacity, imageSmoothingEnabled: false });
    context.drawImage(picture, ...cells, ...this.#onScreen(x, y, [width, height]));
    context.globalAlpha = 1;
  }

  /** Solid from afar. Closer in, a tint and a border, so that the tissue can still be judged. */
  #labels(context) {
    const { maps, frame } = this;
    const side = frame.patch[0] * this.view.scale;
    this.#cells(context, maps.picture("label"), Math.min(0.9, Math.max(0.08, 25 / side)));
    if (side < BORDERS_FROM_PX) return;
    const [column, row, columns, rows] = this.#cellsInView();
    const borders = new Map();
    const inset = side < 40 ? 1.5 : 3;
    for (let down = row; down < row + rows; down += 1) {
      for (let across = column; across < column + columns; across += 1) {
        const cell = down * maps.columns + across;
        const colour = live.state.study.colours[maps.labels[cell]];
        if (!colour) continue;
        const [x, y, width, height] = this.#onScreen(
          across * frame.patch[0],
          down * frame.patch[1],
        );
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
    const colours = outlineGroups(layers.colouring).map(
      ({ colour }, index) => !layers.off.has(`${layers.colouring}/${index}`) && colour,
    );
    if (!colours.some(Boolean) || microns > OUTLINES_UP_TO) {
      this.blocks?.stop();
      return colours.some(Boolean) ? "far" : "off";
    }
    const blocks = this.#blocks().covering(view);
    if (this.hidden) return "off";
    const strokes = this.#strokes;
    const key = JSON.stringify([view, colours, this.#query]);
    const points = blocks.flatMap((block) => block.groups).reduce((n, c) => n + c.points, 0);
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
      for (const block of blocks)
        if (!strokes.blocks.has(block)) this.#stroke(block, microns, colours);
    }
    const { x, y, width, height } = strokes.view;
    context.drawImage(strokes.canvas, ...this.#onScreen(x, y, [width, height]));
    return this.blocks.busy || key !== strokes.key ? "loading" : "shown";
  }

  /** The outlines that the layers ask for. Those that depend on the model go when it changes. */
  #blocks() {
    const { colouring, source } = this.layers;
    const whose = colouring === "candidate" || !source ? "" : `&source=${source}`;
    const judged = colouring === "verdict" || (colouring === "type" && !source);
    const query = `by=${colouring}${whose}${judged ? `&scored=${live.state.scored}` : ""}`;
    if (query !== this.#query) {
      const route = `slides/${this.frame.number}/outlines?${query}`;
      const fetch = (places) => bytes(`${route}&${places}`).catch(complain);
      this.blocks?.stop();
      this.blocks = new Blocks(this.frame, fetch, () => this.redraw());
      this.#query = query;
    }
    return this.blocks;
  }

  #stroke(block, microns, colours) {
    const { canvas, blocks } = this.#strokes;
    const context = canvas.getContext("2d");
    const [x, y] = this.#onScreen(block.x, block.y).map((value) => value * devicePixelRatio);
    const scale = this.view.scale * devicePixelRatio;
    context.setTransform(scale, 0, 0, scale, x, y);
    // A line of one device pixel is many times quicker to draw than a wider one.
    context.lineWidth = (microns > 0.4 ? 0.99 : 1.75 * devicePixelRatio) / scale;
    context.lineJoin = "bevel";
    block.groups.forEach(({ path }, index) => {
      if (colours[index]) Object.assign(context, { strokeStyle: colours[index] }).stroke(path);
    });
    blocks.add(block);
  }

  #sketch(context) {
    const path = new Path2D();
    for (const point of this.sketch.points) {
      const [x, y] = this.#onScreen(point[0], point[1]);
      path.lineTo(x, y);
    }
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
