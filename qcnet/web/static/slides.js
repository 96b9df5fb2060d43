// The list of slides.

import { slideAddress } from "./address.js";
import { count, fill, h, patches, percent } from "./dom.js";
import { labels } from "./labels.js";
import { complain, get, live } from "./server.js";

const STEP = 120;
const STATUS = {
  waiting: "Waiting",
  preparing: "Preparing…",
  failed: "Left out",
  empty: "No tissue",
  earlier: "Not given",
};

/** @returns {View} */
export function slidesView() {
  const cards = new Map();
  const grid = h("div.cards");
  const summary = h("p.quiet");
  const more = h("button", { hidden: true, onclick: () => ((shown += STEP), show()) }, "Show more");
  const search = h("input", {
    type: "search",
    placeholder: "Find a slide",
    "aria-label": "Find a slide",
  });
  let slides = [];
  let shown = STEP;
  let wanted = 0;

  function show() {
    const sought = search.value.trim().toLowerCase();
    const found = slides.filter((slide) => slide.id.toLowerCase().includes(sought));
    const elements = found.slice(0, shown).map((slide) => {
      if (!cards.has(slide.number)) cards.set(slide.number, card(slide.number));
      return cards.get(slide.number)(slide);
    });
    const same = elements.every((element, index) => grid.children[index] === element);
    if (!same || elements.length !== grid.children.length) fill(grid, elements);
    more.hidden = found.length <= shown;
    const ready = slides.filter((slide) => slide.status === "ready").length;
    summary.textContent = found.length
      ? `${ready} of ${count(slides.length, "slide")} ready. Those where an answer helps most come first.`
      : "No slide has that in its name.";
  }

  async function load() {
    // A large cohort can take longer to list than the second between polls.
    if ((wanted += 1) > 1) return;
    slides = (await get("slides").catch(complain)) ?? slides;
    show();
    const again = wanted > 1;
    wanted = 0;
    if (again) load();
  }

  search.oninput = show;
  load();
  return {
    element: h(
      "div.sheet",
      h(
        "div.heading",
        h("div", h("h1", "Slides"), summary),
        search,
        h("a.button.primary", { href: "#review" }, "Start reviewing"),
      ),
      grid,
      more,
    ),
    update: (state, before) => (state.preparing || state.revision !== before.revision) && load(),
    recover: load,
  };
}

/** The function that brings a slide's card up to date. Its thumbnail loads only once. */
function card(number) {
  const src = `api/slides/${number}/thumbnail`;
  const picture = h("img", { loading: "lazy", alt: "", src });
  const body = h("div.body");
  const element = h("a.card", h("div.picture", picture), body);
  let drawn;
  return (slide) => {
    if (drawn === (drawn = JSON.stringify([slide, live.state.study?.answers]))) return element;
    element.dataset.status = slide.status;
    if (slide.status === "ready") element.href = slideAddress(slide.id);
    const tag = STATUS[slide.status] ?? (slide.heldOut && "Held out");
    fill(
      body,
      h("h3", h("span", { title: slide.id }, slide.id), tag && h("span.tag", tag)),
      slide.status === "ready" && tally(slide),
      slide.message && h("p.caution", slide.message),
    );
    return element;
  };
}

function tally(slide) {
  const share = (chosen, code) => {
    const { colour, text } = labels()[code];
    const title = `The model chooses ${text} on ${percent(chosen / slide.patches)}`;
    return h("i", { title, style: `flex: ${chosen}; background: ${colour}` });
  };
  return [
    h(
      "p.spread",
      h("span.quiet", `${count(slide.labels, "label")} · ${patches(slide.patches)}`),
      slide.uncertain !== null && h("span", `${percent(slide.uncertain)} uncertain`),
    ),
    live.state.study && slide.choices && h("div.shares", slide.choices.map(share)),
  ];
}
