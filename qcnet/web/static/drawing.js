// Labelling on the slide: strokes across patches, rectangles and freehand regions.

import { patches } from "./dom.js";
import { live, save } from "./server.js";

/** One press, drag and release of a tool. Points are in level-0 pixels. */
export function gesture(tool, label, overlay, loadLabels) {
  return tool === "brush" ? stroke(label, overlay) : region(label, overlay, tool, loadLabels);
}

function stroke(label, overlay) {
  const { maps, frame } = overlay;
  const painted = { label, cells: new Set() };
  let last = null;
  const settle = (saved) => {
    maps.settle(painted, saved);
    overlay.redraw();
  };
  return {
    move(point) {
      const from = last ?? point;
      const [across, down] = [point.x - from.x, point.y - from.y];
      // In small steps, so that a quick hand leaves no gaps.
      const steps = Math.ceil((4 * Math.hypot(across, down)) / Math.min(...frame.patch)) || 1;
      for (let step = 1; step <= steps; step += 1) {
        const share = step / steps;
        const cell = maps.cellAt({ x: from.x + share * across, y: from.y + share * down });
        if (cell !== null && !painted.cells.has(cell)) maps.add(painted, cell);
      }
      last = point;
      overlay.redraw();
    },
    async finish() {
      if (!painted.cells.size) return;
      const corners = [...painted.cells].map((cell) => maps.corner(cell));
      settle(await save(`slides/${frame.number}/stroke`, { label, corners }, confirmation));
    },
    cancel: () => settle(false),
  };
}

function region(label, overlay, tool, loadLabels) {
  const sketch = { points: [], colour: live.state.study.colours[label] };
  const cancel = () => {
    if (overlay.sketch === sketch) overlay.sketch = null;
    overlay.redraw();
  };
  overlay.sketch = sketch;
  return {
    move({ x, y }) {
      const [left, top] = sketch.points[0] ?? [x, y];
      if (tool === "rectangle")
        sketch.points = [
          [left, top],
          [x, top],
          [x, y],
          [left, y],
        ];
      else sketch.points.push([x, y]);
      overlay.redraw();
    },
    async finish() {
      const { points } = sketch;
      const route = `slides/${overlay.frame.number}/region`;
      if (points.length >= 3 && (await save(route, { label, points }, confirmation))) {
        await loadLabels();
      }
      cancel();
    },
    cancel,
  };
}

function confirmation(reply) {
  return reply.patches
    ? `Saved ${patches(reply.patches)}`
    : "Nothing labelled: no patch of tissue is more than half inside";
}
