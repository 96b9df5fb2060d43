// Chooses the view from the address, and passes it the keyboard and the study's state.

import { boxAddress, partsOf, typedAddress } from "./address.js";
import { answersView } from "./answers.js";
import { fill, h, notice } from "./dom.js";
import { namesOf } from "./keys.js";
import { showPanel } from "./panel.js";
import { reviewView } from "./review.js";
import { complain, get, live, poll } from "./server.js";
import { slidesView } from "./slides.js";
import { redo, stepListeners, undo } from "./steps.js";
import { viewerView } from "./viewer.js";

const VIEWS = {
  slides: slidesView,
  slide: viewerView,
  review: () => reviewView("review"),
  nuclei: () => reviewView("nuclei"),
  answers: answersView,
};
const HELD = ["H", " "];

/** @type {View} */
let view = null;
let viewName = "";

/** @param {HashChangeEvent} [event] */
function route(event) {
  if (!live.state) return;
  const [asked, ...parts] = partsOf(location.hash);
  const name = Object.hasOwn(VIEWS, asked) ? asked : "slides";
  if (name === viewName && view.go?.(parts)) return;
  view?.close?.();
  viewName = name;
  view =
    live.state.study || name === "slides"
      ? VIEWS[name](parts, event && new URL(event.oldURL).hash)
      : {
          element: notice("Preparing the first slide", "This view opens as soon as it is ready."),
          update: (state) => state.study && route(),
        };
  fill(document.querySelector("main"), view.element);
  for (const link of document.querySelector("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  }
}

const [form] = document.forms;
const { place, who } = form;
let ids = [];
place.onfocus = async () => {
  ids = (await get("names").catch(complain)) ?? ids;
  fill(
    place.list,
    ids.map((value) => h("option", { value })),
  );
};
place.oninput = () => place.setCustomValidity("");
form.onsubmit = async (event) => {
  event.preventDefault();
  if (!ids.length) await place.onfocus();
  const address = typedAddress(place.value, ids, viewName === "slide" && partsOf(location.hash)[1]);
  if (address) {
    location.hash = address;
    place.value = "";
    place.blur();
  } else {
    place.setCustomValidity("Give a slide's name, then an x and a y if you like.");
    place.reportValidity();
  }
};
who.value = localStorage.who ?? "";
who.oninput = () => (localStorage.who = who.value.trim());
who.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), who.blur());

addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.closest("dialog[open]")) return;
  if (target.matches(":read-write")) return event.key === "Escape" && target.blur();
  const arrow = event.key.startsWith("Arrow");
  if (arrow && target.matches("input, select")) return;
  const presses = [" ", "Enter"].includes(event.key);
  if (presses && target.matches(":focus-visible:is(a, button, input, select, summary)")) return;
  const names = namesOf(event);
  const held = names.find((name) => HELD.includes(name));
  if (held) return view?.hold?.(held, true) && event.preventDefault();
  const anywhere = { G: () => place.focus(), U: () => undo(), Y: () => redo() };
  const keys = { ...(live.state?.study && anywhere), ...view?.keys?.() };
  const action = names.map((name) => keys[name]).find(Boolean);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || arrow) action(event); // a key left down must not answer again and again
});
addEventListener("keyup", (event) => {
  for (const name of namesOf(event)) if (HELD.includes(name)) view?.hold?.(name, false);
});
addEventListener("blur", () => HELD.forEach((key) => view?.hold?.(key, false)));
addEventListener("hashchange", route);
// A clicked control gives the keyboard back to the view, or Space would press it again.
addEventListener("click", ({ detail, target }) => {
  const control = /** @type {HTMLElement} */ (target).closest("a, button, input:read-only");
  if (detail) /** @type {HTMLElement} */ (control)?.blur();
});
// A picture that failed to load is tried again with the rest of the view.
addEventListener(
  "error",
  ({ target }) => target instanceof Image && (target.className = "lost"),
  true,
);

stepListeners.add((step) => {
  if (view.show?.(step)) return;
  location.hash = step.view && step.undone ? `#${step.view}` : boxAddress(step.id, step.box);
});

live.listeners.add(showPanel);
live.listeners.add((state, before, dropped) => {
  if (!view) return route();
  view.update?.(state, before);
  if (!dropped) return;
  view.recover?.();
  for (const image of document.images) {
    if (image.className) Object.assign(image, { className: "", src: image.src });
  }
});

for (;;) {
  await poll();
  await new Promise((resume) => setTimeout(resume, 1000));
}
