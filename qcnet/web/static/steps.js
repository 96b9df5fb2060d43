// Undoing and redoing. The step is named, and its place is shown.

import { button, span } from "./dom.js";
import { save } from "./server.js";

/** @type {Set<(step: Step) => void>} */
export const stepListeners = new Set();

async function take(route, action, confirmation, failure) {
  const step = await save(route, { action }, confirmation, failure);
  if (step) for (const listener of stepListeners) listener(step);
}

/** Take back an action, by default this tab's latest step. */
export function undo(action = null) {
  const confirmation = ({ name }) => [span(`Undid ${name}`), button("Y", "Redo", () => redo())];
  return take("undo", action, confirmation, "Not undone.");
}

/** Give an action again, by default the one that this tab undid last. */
export function redo(action = null) {
  return take("redo", action, ({ name }) => span(`Redid ${name}`), "Not redone.");
}

export const undoButton = () => button("U", "Undo", () => undo());
