// The list of slides.

import { count, fill, h, patches, percent } from "./dom.js";
import { labels } from "./labels.js";
import { complain, get, live } from "./server.js";

const STEP = 120;
const STATUS = {
  waiting: "Waiting",
  preparing: "Preparing…",
  failed: "Left out",
  empty: "No tissue",
};

export function slidesView() {
  const cards = new Map();
  const grid = h("div.cards");
  const summary = h("p.quiet");
  const more = h("button", { hidden: true, onclick: () => show((shown += STEP)) }, "Show more");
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
    slides = await get("slides").catch((error) => (complain(error.message), slides));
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
      null,
      h(
        "div.heading",
        null,
        h("div", null, h("h1", null, "Slides"), summary),
        search,
        h("a.button.primary", { href: "#review" }, "Start reviewing"),
      ),
      grid,
      more,
    ),
    update: (state, before) => (state.preparing || state.revision !== before.revision) && load(),
  };
}

/** The function that brings a slide's card up to date. Its thumbnail loads only once. */
function card(number) {
  const src = `api/slides/${number}/thumbnail`;
  const picture = h("img", { loading: "lazy", alt: "", src, onerror: () => picture.remove() });
  const body = h("div.body");
  const element = h("a.card", null, h("div.picture", null, picture), body);
  let drawn;
  return (slide) => {
    if (drawn === (drawn = JSON.stringify([slide, !live.state.study]))) return element;
    element.dataset.status = slide.status;
    if (slide.status === "ready") element.href = `#slide/${number}`;
    const tag = STATUS[slide.status] ?? (slide.heldOut && "Held out");
    fill(
      body,
      h("h3", null, h("span", { title: slide.id }, slide.id), tag && h("span.tag", null, tag)),
      slide.status === "ready" && tally(slide),
      slide.message && h("p.caution", null, slide.message),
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
      null,
      h("span.quiet", null, `${count(slide.labels, "label")} · ${patches(slide.patches)}`),
      "uncertain" in slide && h("span", null, `${percent(slide.uncertain)} uncertain`),
    ),
    live.state.study && slide.choices && h("div.shares", null, slide.choices.map(share)),
  ];
}
