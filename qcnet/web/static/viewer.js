// One slide, to pan, zoom and label.

import { partsOf, slideAddress } from "./address.js";
import { chosen, toolbar } from "./controls.js";
import { describePatch, nucleusCard } from "./details.js";
import { fill, h, hint, notice, percent, scaleBar } from "./dom.js";
import { gesture } from "./drawing.js";
import { classifying } from "./labels.js";
import { layerCard } from "./layers.js";
import { Maps } from "./maps.js";
import { Overlay } from "./overlay.js";
import { bytes, complain, get, live } from "./server.js";
import { Viewport } from "./viewport.js";

const OUTLINE_NOTES = { far: "Zoom in to see outlines", loading: "Loading outlines…" };
const RETURNS = ["review", "nuclei", "answers"];

/**
 * The slide with this id, at a place as `slideAddress` writes it. `from` is the last address.
 * @returns {View}
 */
export function viewerView([id = "", ...place], from = "") {
  let closed = false;
  /** @type {View} */
  const view = { element: h("div.viewer"), close: () => (closed = true) };
  const load = (ready = live.state.slides.ready) =>
    get(`frame?id=${encodeURIComponent(id)}`).then(
      (frame) => closed || Object.assign(view, open(view.element, frame, place, from)),
      (error) => {
        const back = h("a.button", { href: "#slides" }, "All slides");
        fill(view.element, notice("This slide cannot be shown", error.message, back));
        view.update = ({ slides }) => slides.ready !== ready && load((ready = slides.ready));
        view.recover = () => load();
      },
    );
  load();
  return view;
}

/**
 * The box to show for an address's x, y and side, and the corner of the patch to frame.
 * @type {(frame: Frame, place: string[]) => { box: Box, marked: number[] }}
 */
function framing({ bounds, patch: [across, down] }, place) {
  const [x, y, side] = place.map(Number);
  if (!Number.isFinite(x + y)) return { box: bounds, marked: null };
  if (side > 0) return { box: [x - side / 2, y - side / 2, side, side], marked: null };
  const marked = [x - (x % across), y - (y % down)];
  return { box: [marked[0] - across, marked[1] - down, 3 * across, 3 * down], marked };
}

/** @param {Frame} frame */
function open(element, frame, place, from) {
  const origin = RETURNS.find((name) => name === partsOf(from)[0]);
  // Someone who comes from a question is told neither the model's guess nor who drew what.
  const blind = origin && origin !== "answers";
  const layers = blind ? { ...chosen, heatmap: null, colouring: null } : chosen;
  const route = `slides/${frame.number}`;
  const maps = new Maps(frame);
  const [tiles, readout, note] = [h("div.tiles"), h("span.readout"), h("div.pill")];
  const [scale, details, visited] = [scaleBar(), nucleusCard(route), new Set()];
  const doubt = h("span.doubt", { role: "status", hidden: true });
  const overlay = new Overlay(frame, maps, layers, (outlines) => {
    stage.dataset.outlines = outlines;
    note.textContent = OUTLINE_NOTES[outlines] ?? "";
    showReadout();
  });
  const showTool = () => (stage.dataset.tool = panning ? "move" : chosen.tool);
  const tools = toolbar(showTool, nextWorst);
  const card = layerCard(layers, maps, () => overlay.redraw());
  const stage = h(
    "div.stage",
    tiles,
    overlay.element,
    card.element,
    details.element,
    note,
    scale.element,
  );
  const back = origin ? [from, `← Back to ${origin}`] : ["#slides", "← All slides"];
  fill(
    element,
    h("div.titlebar", h("a", { href: back[0] }, back[1]), h("h1", frame.id), doubt, readout),
    tools.element,
    stage,
    h(
      "footer",
      classifying()
        ? hint("1 2 …", "pick a class, then click tiles")
        : hint("Click", "a nucleus's details"),
      hint("H", "hold to hide layers"),
      hint("Space", "hold to move"),
      hint("+ −", "zoom"),
      hint("0", "whole slide"),
      hint("Esc", origin ? `back to ${origin}` : "cancel"),
    ),
  );

  let summary = null;
  let drawing = null;
  let panning = false;
  let pointer = null;
  const first = framing(frame, place);
  overlay.marked = first.marked;
  const viewport = new Viewport(tiles, frame, first.box, {
    tiles: (all) => (stage.dataset.tiles = all ? "shown" : "loading"),
    view(view) {
      if (JSON.stringify(view) === JSON.stringify(overlay.view)) return;
      scale.fit(frame.mpp[0] / view.scale);
      overlay.draw(view);
    },
    rest() {
      if (!viewport.moved || !overlay.view || partsOf(location.hash)[1] !== frame.id) return;
      const { x, y, width, height } = overlay.view;
      const address = slideAddress(
        frame.id,
        x + width / 2,
        y + height / 2,
        Math.min(width, height),
      );
      history.replaceState(null, "", address);
    },
  });
  const { viewer } = viewport;

  function go(parts) {
    const { box, marked } = framing(frame, parts);
    overlay.marked = marked;
    viewport.fit(box, true);
    overlay.redraw();
    viewport.moved = false;
    return true;
  }

  function nextWorst() {
    let cell = maps.worst(visited);
    if (cell === null) cell = (visited.clear(), maps.worst(visited));
    if (cell === null) return;
    visited.add(cell);
    location.hash = slideAddress(frame.id, ...maps.corner(cell));
  }

  function showReadout() {
    const told = layers.heatmap && summary;
    readout.textContent = pointer ? describePatch(maps, viewport.pointAt(pointer), told) : "";
  }

  let awaited = 0;
  /** A reply, or null if it fails. The stage is marked as busy meanwhile. */
  function received(reply) {
    const count = (by) => (stage.ariaBusy = `${(awaited += by) > 0}`);
    count(1);
    return reply.catch(complain).finally(() => count(-1));
  }

  async function loadLabels() {
    const version = (maps.version += 1);
    const buffer = await received(bytes(`${route}/labels`));
    if (!buffer || version !== maps.version) return; // a slow reply must not replace a newer one
    maps.setLabels(buffer, live.state.study.colours);
    overlay.redraw();
  }

  let asked = 0;
  async function loadScores() {
    const ticket = (asked += 1);
    const found = await received(Promise.all([bytes(`${route}/scores`), get(route)]));
    if (!found || ticket !== asked) return;
    summary = found[1];
    maps.setScores(
      found[0],
      summary.causes.map(({ colour }) => colour),
    );
    const few = summary.uncertain < live.state.study.fewUncertain;
    doubt.hidden = !classifying() || summary.uncertain === null;
    doubt.textContent = `${percent(summary.uncertain)} uncertain${few ? ": move on if it looks right" : ""}`;
    doubt.classList.toggle("few", few);
    card.update(summary);
    overlay.redraw();
  }

  viewer.addHandler("canvas-press", ({ position }) => {
    drawing?.cancel(); // a second finger means a pinch
    const draws = stage.dataset.tool !== "move" && !drawing && maps.labels.length;
    drawing = draws ? gesture(chosen.tool, chosen.label, overlay, loadLabels) : null;
    drawing?.move(viewport.pointAt(position));
  });
  viewer.addHandler("canvas-drag", (event) => {
    event.preventDefaultAction = stage.dataset.tool !== "move" || drawing !== null;
    drawing?.move(viewport.pointAt(event.position));
  });
  viewer.addHandler("canvas-release", () => {
    drawing?.finish();
    drawing = null;
  });
  viewer.addHandler("canvas-click", ({ quick, position }) => {
    const looks = quick && stage.dataset.tool === "move" && stage.dataset.outlines === "shown";
    if (looks) details.show(viewport.pointAt(position));
  });
  viewer.addHandler("canvas-double-click", (event) => {
    event.preventDefaultAction = stage.dataset.tool !== "move";
  });
  const track = ({ clientX, clientY }) => {
    const { left, top } = tiles.getBoundingClientRect();
    pointer = { x: clientX - left, y: clientY - top };
    showReadout();
  };
  tiles.addEventListener("pointermove", track, { capture: true });

  function escape() {
    if (origin && !drawing && details.element.hidden) location.hash = from;
    drawing?.cancel();
    drawing = null;
    details.element.hidden = true;
  }

  showTool();
  loadLabels();
  loadScores();
  return {
    keys: () => ({ ...tools.keys(), ...card.keys, ...viewport.keys, W: nextWorst, Escape: escape }),
    hold(key, down) {
      if (key === "H") overlay.hidden = down;
      else panning = down;
      showTool();
      overlay.redraw();
      return true;
    },
    update(state, before) {
      const changed = (part) => JSON.stringify(state[part]) !== JSON.stringify(before[part]);
      if (changed("study")) tools.update();
      if (changed("study") || changed("cellTypes")) {
        card.update(summary);
        overlay.redraw();
      }
      if (changed("revision")) loadLabels();
      if (changed("scored") || (classifying() && changed("answered"))) loadScores();
    },
    recover() {
      viewport.recover();
      overlay.blocks?.retry();
      loadLabels();
      loadScores();
    },
    go: ([id, ...parts]) => id === frame.id && go(parts),
    show({ id, box: [x, y, width, height], view: asker, undone }) {
      if (id !== frame.id || (asker && undone) || !overlay.view) return false;
      const { view } = viewport; // which may have moved since it was drawn
      loadLabels();
      const meets = (at, length, start, room) => at < start + room && at + length > start;
      return meets(x, width, view.x, view.width) && meets(y, height, view.y, view.height);
    },
    close() {
      overlay.close();
      viewer.destroy();
    },
  };
}
