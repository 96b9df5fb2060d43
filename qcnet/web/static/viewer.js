// One slide, to pan, zoom and label.

import { choices, layerCard, toolbar } from "./controls.js";
import { fill, h, hint, notice, number as digits, percent, scaleBar } from "./dom.js";
import { gesture } from "./drawing.js";
import { labels } from "./labels.js";
import { Maps } from "./maps.js";
import { Overlay } from "./overlay.js";
import { complain, get, live, undo } from "./server.js";

const OUTLINE_NOTES = { far: "Zoom in to see outlines", loading: "Loading outlines…" };

/** The slide with this number. With `x` and `y`, it opens on that patch. */
export function viewerView(number, x, y) {
  const view = { element: h("div.viewer"), close: () => (view.closed = true) };
  const load = () =>
    get(`slides/${number}`).then(
      (frame) => view.closed || Object.assign(view, open(view.element, frame, y >= 0 && [x, y])),
      (error) => {
        const back = h("a.button", { href: "#slides" }, "All slides");
        fill(view.element, notice("This slide cannot be shown", error.message, back));
        view.update = (state, before) => state.slides.ready !== before.slides.ready && load();
      },
    );
  load();
  return view;
}

function open(element, frame, marked) {
  const chosen = choices();
  // Someone who comes from a question should not be told the model's guess.
  const heatmap = chosen.heatmap;
  if (marked) chosen.heatmap = null;
  const maps = new Maps(frame);
  const [tiles, readout, note, scale] = [
    h("div.tiles"),
    h("span.readout"),
    h("div.pill"),
    scaleBar(),
  ];
  const overlay = new Overlay(frame, maps, chosen, (outlines) => {
    stage.dataset.outlines = outlines;
    note.textContent = OUTLINE_NOTES[outlines] ?? "";
    showReadout();
  });
  overlay.marked = marked;
  const failed = (error) => complain(error.message);
  const loadLabels = () => maps.loadLabels().then(() => overlay.redraw(), failed);
  const { tiles: classifying, fewUncertain } = live.state.study;
  const doubt = h("span.doubt", { role: "status", hidden: true });
  const showDoubt = (share) => {
    const few = share < fewUncertain;
    doubt.hidden = share === null;
    doubt.textContent = `${percent(share)} uncertain${few ? ": move on if it looks right" : ""}`;
    doubt.classList.toggle("few", few);
  };
  const loadScores = () => {
    maps.loadScores().then(() => (layers.update(), overlay.redraw()), failed);
    if (classifying) get(`slides/${frame.number}/uncertain`).then(showDoubt, failed);
  };
  const showTool = () => (stage.dataset.tool = panning ? "move" : chosen.tool);
  const tools = toolbar(showTool, async () => (await undo()) && loadLabels());
  const layers = layerCard(maps, () => overlay.redraw());
  const stage = h("div.stage", null, tiles, overlay.element, layers.element, note, scale.element);
  const back = marked ? ["#review", "← Back to review"] : ["#slides", "← All slides"];
  fill(
    element,
    h(
      "div.titlebar",
      null,
      h("a", { href: back[0] }, back[1]),
      h("h1", null, frame.id),
      doubt,
      readout,
    ),
    tools.element,
    stage,
    h(
      "footer",
      null,
      classifying && hint("1 2 …", "pick a class, then click tiles"),
      hint("H", "hold to hide layers"),
      hint("Space", "hold to move"),
      hint("+ −", "zoom"),
      hint("0", "whole slide"),
      hint("Esc", marked ? "back to review" : "cancel"),
    ),
  );

  const viewer = seadragon(tiles, frame);
  const { viewport } = viewer;
  const [width] = frame.size;
  const fit = (box, atOnce) =>
    viewport.fitBounds(new OpenSeadragon.Rect(...box.map((value) => value / width)), atOnce);
  const onSlide = (position) => viewport.pointFromPixel(position, true).times(width);
  let drawing = null;
  let panning = false;
  let pointer = null;
  const showReadout = () => {
    readout.textContent = pointer ? describe(maps, onSlide(pointer), chosen.heatmap) : "";
  };

  viewer.addHandler("open", () => {
    const [across, down] = frame.patch;
    fit(marked ? [marked[0] - across, marked[1] - down, 3 * across, 3 * down] : frame.bounds, true);
    viewer.world.getItemAt(0).addHandler("fully-loaded-change", ({ fullyLoaded }) => {
      stage.dataset.tiles = fullyLoaded ? "shown" : "loading";
    });
  });
  viewer.addHandler("update-viewport", () => {
    const bounds = viewport.getBoundsNoRotate(true).times(width);
    const view = { x: bounds.x, y: bounds.y, width: bounds.width, height: bounds.height };
    view.scale = viewport.getContainerSize().x / view.width;
    if (JSON.stringify(view) === JSON.stringify(overlay.view)) return;
    scale.fit(frame.mpp[0] / view.scale);
    overlay.draw(view);
  });
  viewer.addOnceHandler("tile-load-failed", () =>
    complain(`Part of ${frame.id} could not be loaded.`),
  );
  viewer.addHandler("canvas-press", ({ position }) => {
    drawing?.cancel(); // a second finger means a pinch
    const draws = stage.dataset.tool !== "move" && !drawing && maps.pictures.labels;
    drawing = draws ? gesture(chosen.tool, chosen.label, overlay) : null;
    drawing?.move(onSlide(position));
  });
  viewer.addHandler("canvas-drag", (event) => {
    event.preventDefaultAction = stage.dataset.tool !== "move" || drawing !== null;
    drawing?.move(onSlide(event.position));
  });
  viewer.addHandler("canvas-release", () => {
    drawing?.finish();
    drawing = null;
  });
  viewer.addHandler("canvas-double-click", (event) => {
    event.preventDefaultAction = stage.dataset.tool !== "move";
  });
  tiles.addEventListener(
    "pointermove",
    (event) => {
      const { left, top } = tiles.getBoundingClientRect();
      pointer = new OpenSeadragon.Point(event.clientX - left, event.clientY - top);
      showReadout();
    },
    { capture: true },
  );

  const zoom = (factor) => () => viewport.zoomBy(factor).applyConstraints();
  const pan = (across, down) => () => {
    const step = viewport.getBounds().width / 8;
    viewport.panBy(new OpenSeadragon.Point(across * step, down * step)).applyConstraints();
  };
  const keys = {
    ...tools.keys,
    ...layers.keys,
    "+": zoom(2),
    "=": zoom(2),
    "-": zoom(0.5),
    0: () => fit(frame.bounds),
    ArrowLeft: pan(-1, 0),
    ArrowRight: pan(1, 0),
    ArrowUp: pan(0, -1),
    ArrowDown: pan(0, 1),
    Escape() {
      if (!drawing && marked) location.hash = "#review";
      drawing?.cancel();
      drawing = null;
    },
  };
  showTool();
  loadLabels();
  loadScores();
  return {
    keys: () => keys,
    hold(key, down) {
      if (key === "H") chosen.hidden = down;
      else panning = down;
      showTool();
      overlay.redraw();
      return true;
    },
    update(state, before) {
      if (state.revision !== before.revision) loadLabels();
      if (state.scored !== before.scored) loadScores();
    },
    close() {
      if (marked) chosen.heatmap ??= heatmap;
      overlay.close();
      viewer.destroy();
    },
  };
}

function seadragon(element, { number, size, tile, mpp }) {
  const maxLevel = Math.ceil(Math.log2(Math.max(...size)));
  return OpenSeadragon({
    element,
    tileSources: {
      width: size[0],
      height: size[1],
      tileSize: tile,
      maxLevel,
      minLevel: Math.min(maxLevel, Math.log2(tile)),
      getTileUrl: (level, x, y) => `api/slides/${number}/tiles/${maxLevel - level}/${x}/${y}`,
    },
    drawer: "canvas",
    showNavigationControl: false,
    keyboardNavEnabled: false,
    gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    gestureSettingsTouch: { flickEnabled: false },
    animationTime: 0.3,
    zoomPerScroll: 1.4,
    maxZoomPixelRatio: Math.max(2, 16 * mpp[0]),
    minZoomImageRatio: 0.6,
    immediateRender: true,
    imageLoaderLimit: 3, // with two for outlines, this leaves a connection free for saving
    maxTilesPerFrame: 16,
    tileRetryMax: 1,
  });
}

/** What is known of the patch under the pointer. The model's view is told only with a heatmap. */
function describe(maps, point, heatmap) {
  const cell = maps.cellAt(point);
  if (cell === null) return "";
  const { label, choice, probability, quality } = maps.describe(cell);
  const name = (code) => labels()[code].text;
  return [
    label !== null && `Labelled: ${name(label)}`,
    heatmap && choice !== null && `Model: ${name(choice)} (${probability}%)`,
    heatmap && quality !== null && `Estimated Dice ${(quality / 100).toFixed(2)}`,
    `x ${digits(Math.floor(point.x))}, y ${digits(Math.floor(point.y))}`,
  ]
    .filter(Boolean)
    .join("  ·  ");
}
