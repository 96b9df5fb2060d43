// Nuclei's outlines: reading them, and keeping those of a slide that have been seen.

const KEPT_BLOCKS = 1200;
const BATCH = 16;
const REQUESTS = 2;
/** While blocks are still arriving, those at hand are drawn no more often than this. */
const PROGRESS_MS = 250;

/** For each block or panel, a { path, points } for each group of outlines, from its corner. */
export function decodeOutlines(buffer) {
  const values = new Float32Array(buffer);
  const blocks = [];
  let at = 0;
  const group = () => {
    const lengths = values.subarray(at + 1, at + 1 + values[at]);
    const path = new Path2D();
    const start = (at += 1 + lengths.length);
    for (const length of lengths) {
      const end = at + 2 * length;
      // A ring ends on its first point. Closing it as well takes time that grows with the path.
      path.moveTo(values[at], values[at + 1]);
      for (at += 2; at < end; at += 2) path.lineTo(values[at], values[at + 1]);
    }
    return { path, points: (at - start) / 2 };
  };
  while (at < values.length) blocks.push(Array.from({ length: values[at++] }, group));
  return blocks;
}

/** A slide's outlines in square blocks, fetched from the middle of the view outwards. */
export class Blocks {
  #kept = new Map();
  #wanted = [];
  #loading = new Set();
  #failed = new Set();
  #requests = 0;
  #since = 0;

  /**
   * @param {Frame} frame
   * @param {(query: string) => Promise<ArrayBuffer | null>} fetch Gives null if it fails.
   */
  constructor(frame, fetch, onload) {
    this.frame = frame;
    this.fetch = fetch;
    this.onload = onload;
  }

  get busy() {
    return this.#loading.size > 0;
  }

  /** The blocks at hand that a view covers, as { x, y, groups }. The rest are sent for. */
  covering({ x, y, width, height }) {
    const { block, size } = this.frame;
    const margin = block / 16; // a nucleus may reach out of the block that holds it
    const span = (from, length, limit) => {
      const first = Math.max(0, Math.floor((from - margin) / block));
      const end = Math.ceil(Math.min(from + length + margin, limit) / block);
      return Array.from({ length: Math.max(0, end - first) }, (_, index) => first + index);
    };
    const far = ({ column, row }) =>
      Math.hypot((column + 0.5) * block - x - width / 2, (row + 0.5) * block - y - height / 2);
    this.#wanted = span(x, width, size[0])
      .flatMap((column) => span(y, height, size[1]).map((row) => ({ column, row })))
      .toSorted((a, b) => far(a) - far(b))
      .map(({ column, row }) => `column=${column}&row=${row}`);
    if (!this.busy) this.#since = performance.now();
    this.#request();
    return this.#wanted.map((key) => this.#kept.get(key)).filter(Boolean);
  }

  stop() {
    this.#wanted = [];
  }

  /** Let the blocks that failed be asked for again. */
  retry() {
    this.#failed.clear();
  }

  #request() {
    const known = [this.#kept, this.#loading, this.#failed];
    const missing = this.#wanted.filter((key) => !known.some((keys) => keys.has(key)));
    while (missing.length && this.#requests < REQUESTS) this.#load(missing.splice(0, BATCH));
  }

  async #load(keys) {
    this.#requests += 1;
    for (const key of keys) this.#loading.add(key);
    const buffer = await this.fetch(keys.join("&"));
    const found = buffer && decodeOutlines(buffer);
    keys.forEach((key, index) => {
      const [x, y] = key.match(/\d+/g).map((place) => place * this.frame.block);
      if (found) this.#kept.set(key, { x, y, groups: found[index] });
      else this.#failed.add(key);
      this.#loading.delete(key);
    });
    for (const old of this.#kept.keys()) {
      if (this.#kept.size <= KEPT_BLOCKS) break;
      if (!this.#wanted.includes(old)) this.#kept.delete(old);
    }
    this.#requests -= 1;
    this.#request();
    if (this.busy && performance.now() - this.#since < PROGRESS_MS) return;
    this.#since = performance.now();
    this.onload();
  }
}
