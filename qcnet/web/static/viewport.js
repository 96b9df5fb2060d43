// The slide's pixels, panned and zoomed by OpenSeadragon, in level-0 coordinates.

import { zoomKeys } from "./keys.js";
import { bytes, complain, live } from "./server.js";

export class Viewport {
  /** The user has moved the view. */
  moved = false;
  #lost = false;

  /**
   * `on` hears of the `view` as it moves, when it comes to `rest`, and of `tiles` having loaded.
   * @param {Frame} frame
   * @param {Box} first What to show at the start.
   */
  constructor(element, frame, first, on) {
    const { number, size, tile, mpp } = frame;
    const maxLevel = Math.ceil(Math.log2(Math.max(...size)));
    this.source = {
      width: size[0],
      height: size[1],
      tileSize: tile,
      maxLevel,
      minLevel: Math.min(maxLevel, Math.log2(tile)),
      getTileUrl: (level, x, y) => `api/slides/${number}/tiles/${maxLevel - level}/${x}/${y}`,
    };
    const viewer = OpenSeadragon({
      element,
      tileSources: this.source,
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      gestureSettingsTouch: { flickEnabled: false },
      clickTimeThreshold: Infinity, // a press that does not move is a click, however slow
      animationTime: 0.3,
      zoomPerScroll: 1.4,
      maxZoomPixelRatio: Math.max(2, 32 * mpp[0]),
      minZoomImageRatio: 0.6,
      immediateRender: true,
      imageLoaderLimit: 3, // with two for outlines, this leaves a connection free for saving
      maxTilesPerFrame: 16,
    });
    this.viewer = viewer;
    this.width = size[0];
    const { viewport } = viewer;
    viewer.addHandler("open", () => this.fit(first, true));
    viewer.world.addHandler("add-item", ({ item }) =>
      item.addHandler("fully-loaded-change", ({ fullyLoaded }) => on.tiles(fullyLoaded)),
    );
    viewer.addHandler("update-viewport", () => on.view(this.view));
    viewer.addHandler("animation-finish", on.rest);
    viewer.addHandler("tile-load-failed", ({ tile: failed }) => {
      // Asking once more tells a lost connection from a fault, which has a message.
      if (!this.#lost)
        bytes(failed.getUrl().slice("api/".length)).then(() => (live.dropped = true), complain);
      this.#lost = true;
    });

    const pan = (across, down) => () => {
      const step = viewport.getBounds().width / 8;
      viewport.panBy(new OpenSeadragon.Point(across * step, down * step)).applyConstraints();
    };
    const keys = {
      ...zoomKeys((factor) => viewport.zoomBy(factor).applyConstraints()),
      0: () => this.fit(frame.bounds),
      ArrowLeft: pan(-1, 0),
      ArrowRight: pan(1, 0),
      ArrowUp: pan(0, -1),
      ArrowDown: pan(0, 1),
    };
    const move = () => (this.moved = true);
    this.keys = Object.fromEntries(
      Object.entries(keys).map(([key, act]) => [key, () => (move(), act())]),
    );
    for (const name of ["wheel", "pointerdown"]) element.addEventListener(name, move, true);
  }

  /** Level-0 x, y, width and height of what is in view, and screen pixels to each of them. */
  get view() {
    const { viewport } = this.viewer;
    const { x, y, width, height } = viewport.getBoundsNoRotate(true).times(this.width);
    return { x, y, width, height, scale: viewport.getContainerSize().x / width };
  }

  /** @param {Box} box */
  fit([x, y, width, height], atOnce = false) {
    const bounds = new OpenSeadragon.Rect(x, y, width, height).times(1 / this.width);
    this.viewer.viewport.fitBounds(bounds, atOnce);
  }

  /** The level-0 point under a position in the element. */
  pointAt({ x, y }) {
    return this.viewer.viewport
      .pointFromPixel(new OpenSeadragon.Point(x, y), true)
      .times(this.width);
  }

  /** Ask again for the tiles, if some failed. */
  recover() {
    if (this.#lost) this.viewer.addTiledImage({ tileSource: this.source, index: 0, replace: true });
    this.#lost = false;
  }
}
