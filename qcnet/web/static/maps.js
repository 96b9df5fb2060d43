// A slide's labels and scores, one value for each cell of its grid, and their pictures.

const NO_TISSUE = 255;
const NO_VALUE = 254;
/** The bytes of each cell's scores, after its red, green and blue. */
const FIELDS = { choice: 3, probability: 4, quality: 5, cause: 6 };
const SCORE_BYTES = 7;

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
  /** Each cell's label, with the strokes that are still being saved. */
  labels = new Uint8Array();
  /** The heatmaps that the model can supply. */
  heatmaps = [];
  /** Rises with each stroke saved, so that labels asked for before it can be ignored. */
  version = 0;
  #saved = new Uint8Array();
  #scores = new Uint8Array();
  #unsaved = new Set();
  #colours = { labels: [], causes: [] };
  #pictures = new Map();

  /** @param {Pick<Frame, "size" | "patch">} frame */
  constructor({ size, patch }) {
    this.size = size;
    this.patch = patch;
    this.columns = Math.ceil(size[0] / patch[0]);
    this.rows = Math.ceil(size[1] / patch[1]);
  }

  setLabels(buffer, colours) {
    this.#saved = new Uint8Array(buffer);
    this.#colours.labels = colours.map(rgb);
    this.#showLabels();
  }

  setScores(buffer, causeColours) {
    this.#scores = new Uint8Array(buffer);
    this.#colours.causes = causeColours.map(rgb);
    for (const name of this.heatmaps) this.#pictures.delete(name);
    const estimates = (value, at) => at % SCORE_BYTES === FIELDS.quality && value < NO_VALUE;
    this.heatmaps = [
      this.#scores.length && "choice",
      this.#scores.some(estimates) && "quality",
      causeColours.length && "cause",
    ].filter(Boolean);
  }

  /** The cell under a level-0 point, or null where there is no tissue. */
  cellAt({ x, y }) {
    const { size, patch } = this;
    if (x < 0 || y < 0 || x >= size[0] || y >= size[1]) return null;
    const cell = Math.floor(y / patch[1]) * this.columns + Math.floor(x / patch[0]);
    return (this.labels[cell] ?? NO_TISSUE) === NO_TISSUE ? null : cell;
  }

  corner(cell) {
    return [(cell % this.columns) * this.patch[0], Math.floor(cell / this.columns) * this.patch[1]];
  }

  /** A cell's "label" or one of its `FIELDS`, or null if it has none. */
  value(cell, name) {
    const value =
      name === "label" ? this.labels[cell] : this.#scores[SCORE_BYTES * cell + FIELDS[name]];
    return value < NO_VALUE ? value : null;
  }

  /**
   * The usable, unanswered cell with the lowest estimated quality, or null if none is left.
   * A model that estimates none gives the cell that it is least sure of.
   */
  worst(visited) {
    const name = this.heatmaps.includes("quality") ? "quality" : "probability";
    let [worst, lowest] = [null, Infinity];
    this.labels.forEach((label, cell) => {
      const value = label === NO_VALUE ? (this.value(cell, name) ?? Infinity) : Infinity;
      if (value >= lowest || visited.has(cell) || this.value(cell, "cause") !== null) return;
      [worst, lowest] = [cell, value];
    });
    return worst;
  }

  /** Show a cell with the label of a stroke, { label, cells }, that is not saved yet. */
  add(stroke, cell) {
    this.#unsaved.add(stroke);
    stroke.cells.add(cell);
    this.labels[cell] = stroke.label;
    const context = this.#pictures.get("label")?.getContext("2d");
    if (!context) return;
    context.fillStyle = `rgb(${this.#colours.labels[stroke.label]})`;
    context.fillRect(cell % this.columns, Math.floor(cell / this.columns), 1, 1);
  }

  /** Keep a stroke that has been saved, or wipe one that has not. */
  settle(stroke, saved) {
    this.#unsaved.delete(stroke);
    if (saved) {
      this.version += 1;
      for (const cell of stroke.cells) this.#saved[cell] = stroke.label;
    }
    this.#showLabels();
  }

  /** A canvas with a pixel for each cell, of "label" or of one of the `heatmaps`. */
  picture(name) {
    if (name !== "label" && !this.heatmaps.includes(name)) return null;
    if (!this.#pictures.has(name)) this.#pictures.set(name, this.#paint(name));
    return this.#pictures.get(name);
  }

  #showLabels() {
    this.labels = this.#saved.slice();
    for (const { label, cells } of this.#unsaved)
      for (const cell of cells) this.labels[cell] = label;
    this.#pictures.delete("label");
  }

  #paint(name) {
    const palette = { label: this.#colours.labels, quality: RAMP, cause: this.#colours.causes }[
      name
    ];
    const own = (at) =>
      this.#scores[at + FIELDS.choice] !== NO_TISSUE && this.#scores.subarray(at, at + 3);
    const image = new ImageData(this.columns, this.rows);
    for (let cell = 0; cell < this.columns * this.rows; cell += 1) {
      const colour = palette ? palette[this.value(cell, name)] : own(SCORE_BYTES * cell);
      if (!colour) continue;
      image.data.set(colour, 4 * cell);
      image.data[4 * cell + 3] = 255;
    }
    const canvas = new OffscreenCanvas(this.columns, this.rows);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}
