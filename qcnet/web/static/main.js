// Chooses the view from the address, and passes it the keyboard and the study's state.
//
// A view is { element, keys?, hold?, update?, close? }. `keys()` maps a key to its action, and
// `hold(key, down)` hears of keys that act while they are held.

import { answersView } from "./answers.js";
import { fill, notice } from "./dom.js";
import { showPanel } from "./panel.js";
import { reviewView } from "./review.js";
import { live, poll } from "./server.js";
import { slidesView } from "./slides.js";
import { viewerView } from "./viewer.js";

const VIEWS = { slides: slidesView, slide: viewerView, review: reviewView, answers: answersView };
const HELD = ["H", " "];

let view = null;

function route() {
  if (!live.state) return;
  const [asked, ...numbers] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(VIEWS, asked) ? asked : "slides";
  view?.close?.();
  view =
    live.state.study || name === "slides"
      ? VIEWS[name](...numbers.map(Number))
      : {
          element: notice("Preparing the first slide", "This view opens as soon as it is ready."),
          update: (state) => state.study && route(),
        };
  fill(document.querySelector("main"), view.element);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  }
}

/** Digits go by their place on the keyboard, since some layouts need Shift for them. */
function keyOf(event) {
  if (event.ctrlKey || event.metaKey) return event.key === "z" ? "U" : null;
  if (event.altKey) return null;
  const digit = /^Digit(\d)$/.exec(event.code)?.[1];
  return digit ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  const arrow = key?.startsWith("Arrow");
  if (arrow && event.target.matches("input, select")) return;
  if (HELD.includes(key)) {
    if (key === " " && event.target.matches(":focus-visible:is(button, input)")) return;
    if (view?.hold?.(key, true)) event.preventDefault();
    return;
  }
  const action = view?.keys?.()[key];
  if (!action) return;
  event.preventDefault();
  // A key left down must not answer patches that nobody has looked at.
  if (!event.repeat || arrow) action();
});
addEventListener(
  "keyup",
  (event) => HELD.includes(keyOf(event)) && view?.hold?.(keyOf(event), false),
);
addEventListener("blur", () => HELD.forEach((key) => view?.hold?.(key, false)));
addEventListener("hashchange", route);
// A clicked control gives the keyboard back to the view, or Space would press it again.
addEventListener(
  "click",
  (event) => event.detail && event.target.closest("a, button, input:not([type=search])")?.blur(),
);

live.listeners.add(showPanel);
live.listeners.add((state, before) => (view ? view.update?.(state, before) : route()));

for (;;) {
  await poll();
  await new Promise((resume) => setTimeout(resume, 1000));
}
