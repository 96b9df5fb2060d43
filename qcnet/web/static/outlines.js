// Nuclei's outlines: reading them, and keeping those of a slide that have been seen.

import { bytes } from "./server.js";

const KEPT_BLOCKS = 1200;
const BATCH = 16;
const REQUESTS = 2;
/** While blocks are still arriving, those at hand are drawn no more often than this. */
const PROGRESS_MS = 250;

/** For each candidate, { path, points }, in level-0 pixels from the corner of the box asked for. */
export async function fetchOutlines(route) {
  const values = new Float32Array(await bytes(route));
  const candidates = [];
  for (let at = 0; at < values.length;) {
    const lengths = values.subarray(at + 1, at + 1 + values[at]);
    const path = new Path2D();
    const start = (at += 1 + lengths.length);
    for (const length of lengths) {
      const end = at + 2 * length;
      // A ring ends on its first point. Closing it as well takes time that grows with the path.
      path.moveTo(values[at], values[at + 1]);
      for (at += 2; at < end; at += 2) path.lineTo(values[at], values[at + 1]);
    }
    candidates.push({ path, points: (at - start) / 2 });
  }
  return candidates;
}

/** A slide's outlines in square blocks, fetched from the middle of the view outwards. */
export class Blocks {
  #kept = new Map();
  #wanted = [];
  #loading = new Set();
  #requests = 0;
  #since = 0;

  constructor(frame, onload, onerror) {
    Object.assign(this, { frame, onload, onerror });
  }

  get busy() {
    return this.#loading.size > 0;
  }

  /** The blocks at hand that a view covers, as { x, y, candidates }. The rest are sent for. */
  covering({ x, y, width, height }) {
    const { block, size } = this.frame;
    const span = (from, length, limit) => {
      const first = Math.max(0, Math.floor(from / block));
      const end = Math.ceil(Math.min(from + length, limit) / block);
      return Array.from({ length: Math.max(0, end - first) }, (_, index) => first + index);
    };
    const far = ([column, row]) =>
      Math.hypot((column + 0.5) * block - x - width / 2, (row + 0.5) * block - y - height / 2);
    const keys = span(x, width, size[0])
      .flatMap((column) => span(y, height, size[1]).map((row) => [column, row]))
      .sort((a, b) => far(a) - far(b))
      .map((place) => place.join("/"));
    this.#wanted = keys;
    if (!this.busy) this.#since = performance.now();
    this.#fetch();
    return keys.map((key) => this.#kept.get(key)).filter(Boolean);
  }

  stop() {
    this.#wanted = [];
  }

  #fetch() {
    const missing = this.#wanted.filter((key) => !this.#kept.has(key) && !this.#loading.has(key));
    while (missing.length && this.#requests < REQUESTS) this.#load(missing.splice(0, BATCH));
  }

  async #load(keys) {
    this.#requests += 1;
    for (const key of keys) this.#loading.add(key);
    const places = keys.map((key) => key.split("/"));
    const query = places.map(([column, row]) => `column=${column}&row=${row}`).join("&");
    const route = `slides/${this.frame.number}/outlines?${query}`;
    const found = await fetchOutlines(route).catch((error) => (this.onerror(error), []));
    const each = found.length / keys.length;
    keys.forEach((key, index) => {
      const [x, y] = places[index].map((place) => place * this.frame.block);
      this.#kept.set(key, { x, y, candidates: found.slice(index * each, (index + 1) * each) });
      this.#loading.delete(key);
    });
    for (const old of this.#kept.keys()) {
      if (this.#kept.size <= KEPT_BLOCKS) break;
      if (!this.#wanted.includes(old)) this.#kept.delete(old);
    }
    this.#requests -= 1;
    this.#fetch();
    if (this.busy && performance.now() - this.#since < PROGRESS_MS) return;
    this.#since = performance.now();
    this.onload();
  }
}
