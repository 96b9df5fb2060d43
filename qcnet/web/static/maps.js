// A slide's labels and scores, one value for each cell of its grid, and their pictures.

import { bytes, live } from "./server.js";

const NO_TISSUE = 255;
const NO_VALUE = 254;
const SCORE_BYTES = 6;

/** Viridis, from poor to good. */
export const QUALITY_COLOURS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];

export const rgb = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
const stops = QUALITY_COLOURS.map(rgb);
const RAMP = Array.from({ length: 101 }, (_, percent) => {
  const along = (percent / 100) * (stops.length - 1);
  const [from, to] = [stops[Math.floor(along)], stops[Math.ceil(along)]];
  return from.map((value, channel) => value + (along % 1) * (to[channel] - value));
});

export class Maps {
  /** Canvases with a pixel for each cell. Those that the model cannot supply are absent. */
  pictures = {};
  #saved = new Uint8Array();
  #scores = new Uint8Array();
  #unsaved = new Set();
  #asked = 0;

  constructor(frame) {
    this.frame = frame;
    [this.columns, this.rows] = frame.size.map((side, axis) => Math.ceil(side / frame.patch[axis]));
    this.labels = this.#saved;
  }

  async loadLabels() {
    const asked = (this.#asked += 1);
    const saved = new Uint8Array(await bytes(`slides/${this.frame.number}/labels`));
    if (asked === this.#asked) this.#saved = saved; // or a slow reply could replace a newer one
    this.#showLabels();
  }

  async loadScores() {
    const scores = new Uint8Array(await bytes(`slides/${this.frame.number}/scores`));
    this.#scores = scores;
    if (!scores.length) return;
    const of = (cell, field) => scores[SCORE_BYTES * cell + field];
    this.pictures.choice = this.#picture(
      (cell) => of(cell, 3) !== NO_TISSUE && [of(cell, 0), of(cell, 1), of(cell, 2)],
    );
    const estimates = scores.some((value, at) => at % SCORE_BYTES === 5 && value <= 100);
    this.pictures.quality = estimates ? this.#picture((cell) => RAMP[of(cell, 5)]) : undefined;
  }

  /** The cell under a level-0 point, or null where there is no tissue. */
  cellAt({ x, y }) {
    const { size, patch } = this.frame;
    if (x < 0 || y < 0 || x >= size[0] || y >= size[1]) return null;
    const cell = Math.floor(y / patch[1]) * this.columns + Math.floor(x / patch[0]);
    return (this.labels[cell] ?? NO_TISSUE) === NO_TISSUE ? null : cell;
  }

  corner(cell) {
    const [width, height] = this.frame.patch;
    return [(cell % this.columns) * width, Math.floor(cell / this.columns) * height];
  }

  /** A cell's label, choice, probability and quality, each null if it has none. */
  describe(cell) {
    const known = (value) => (value < NO_VALUE ? value : null);
    const [choice, probability, quality] = [3, 4, 5].map((field) =>
      known(this.#scores[SCORE_BYTES * cell + field]),
    );
    return { label: known(this.labels[cell]), choice, probability, quality };
  }

  /** Show a cell with the label of a stroke, { label, cells }, that is not saved yet. */
  add(stroke, cell) {
    this.#unsaved.add(stroke);
    stroke.cells.add(cell);
    this.labels[cell] = stroke.label;
    const context = this.pictures.labels.getContext("2d");
    context.fillStyle = live.state.study.colours[stroke.label];
    context.fillRect(cell % this.columns, Math.floor(cell / this.columns), 1, 1);
  }

  /** Keep a stroke that has been saved, or wipe one that has not. */
  settle(stroke, saved) {
    this.#unsaved.delete(stroke);
    if (saved) {
      this.#asked += 1;
      for (const cell of stroke.cells) this.#saved[cell] = stroke.label;
    }
    this.#showLabels();
  }

  #showLabels() {
    this.labels = this.#saved.slice();
    for (const { label, cells } of this.#unsaved)
      for (const cell of cells) this.labels[cell] = label;
    const colours = live.state.study.colours.map(rgb);
    this.pictures.labels = this.#picture((cell) => colours[this.labels[cell]]);
  }

  #picture(colourOf) {
    const image = new ImageData(this.columns, this.rows);
    for (let cell = 0; cell < this.columns * this.rows; cell += 1) {
      const colour = colourOf(cell);
      if (!colour) continue;
      image.data.set(colour, 4 * cell);
      image.data[4 * cell + 3] = 255;
    }
    const canvas = new OffscreenCanvas(this.columns, this.rows);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}
