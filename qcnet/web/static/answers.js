// Earlier answers, to browse and correct.

import { button, count, fill, h, notice, number, patches, swatch } from "./dom.js";
import { labels } from "./labels.js";
import { QuestionBoard, loaded, routeOf } from "./question.js";
import { complain, get, save, undo } from "./server.js";

export function answersView() {
  const element = h("div.review");
  const list = h("div");
  const summary = h("p.quiet");
  const pages = h("div.pages");
  const filter = h(
    "select",
    { "aria-label": "Label", onchange: () => load(0) },
    h("option", { value: "" }, "Every label"),
    labels().map(({ code, text }) => h("option", { value: code }, text)),
  );
  const sheet = h(
    "div.sheet",
    null,
    h("div.heading", null, h("div", null, h("h1", null, "Answers"), summary), filter),
    list,
    pages,
  );
  const back = () => fill(element, sheet);
  const board = new QuestionBoard(correct, h("span.gap"), button("Esc", "Leave as it is", back));
  let start = 0;
  let drawn;

  async function load(from = start) {
    start = from;
    const label = filter.value && `&label=${filter.value}`;
    const page = await get(`answers?start=${start}${label}`).catch((error) =>
      complain(error.message),
    );
    if (!page || drawn === (drawn = JSON.stringify([page, label]))) return;
    const { total, step, answers } = page;
    if (start && !answers.length) return load(0);
    summary.textContent = `${count(total, "answer")}, newest first. Choose one to change it.`;
    summary.hidden = !total;
    fill(
      list,
      total
        ? h("div.cards.small", null, answers.map(card))
        : notice(
            label ? "No answer has this label" : "No answers yet",
            "Answers given in Review or drawn on a slide appear here.",
          ),
    );
    const turn = (text, to) =>
      h("button", { disabled: to < 0 || to >= total, onclick: () => load(to) }, text);
    fill(
      pages,
      total > step && [
        turn("Newer", start - step),
        `${number(start + 1)} to ${number(start + answers.length)}`,
        turn("Older", start + step),
      ],
    );
  }

  function card(answer) {
    const { colour, text } = labels()[answer.label];
    const time = new Date(answer.time).toLocaleString([], {
      dateStyle: "medium",
      timeStyle: "short",
    });
    const takeBack = async () => (await undo(answer.action)) && load();
    return h(
      "div.card",
      null,
      h(
        "button.picture",
        { "aria-label": `Change ${text} on ${answer.id}`, onclick: () => open(answer) },
        h("img", { loading: "lazy", alt: "", src: `api/${routeOf(answer)}/picture?side=256` }),
      ),
      h(
        "div.body",
        null,
        h("h3", null, swatch(colour), h("span", { title: text }, text)),
        h(
          "p.spread",
          null,
          h(
            "a",
            { href: `#slide/${answer.slide}/${answer.x}/${answer.y}`, title: `Show on ${answer.id}` },
            answer.id,
          ),
          h(
            "button.link",
            { onclick: takeBack, title: `Take back this answer for ${patches(answer.together)}` },
            answer.together > 1 ? `Undo all ${number(answer.together)}` : "Undo",
          ),
        ),
        h("p.quiet", null, time),
      ),
    );
  }

  async function open(answer) {
    const question = await loaded(answer).catch((error) => complain(error.message));
    if (!question) return;
    const place = `${answer.id}  ·  x ${number(answer.x)}, y ${number(answer.y)}`;
    fill(
      element,
      h("div.titlebar", null, h("h1", null, "Change this answer"), h("span.readout", null, place)),
      board.element,
    );
    board.show(question);
  }

  async function correct(shown) {
    if (!(await save(`${routeOf(board.question)}/answer`, { shown }, () => "Saved"))) return;
    back();
    load();
  }

  back();
  load();
  return {
    element,
    keys: () =>
      sheet.isConnected
        ? { U: async () => (await undo()) && load() }
        : { ...board.keys, Escape: back },
    hold: (key, down) => !sheet.isConnected && board.hold(key, down),
    update: (state, before) => state.revision !== before.revision && load(),
  };
}
