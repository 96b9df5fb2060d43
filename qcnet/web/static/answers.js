// Earlier answers, to browse and correct. No card moves unless the user asks for a fresh list.

import { boxAddress } from "./address.js";
import { button, count, fill, h, notice, number, patches, swatch } from "./dom.js";
import { NUCLEUS_VERDICTS, labels } from "./labels.js";
import { QuestionBoard, loaded } from "./question.js";
import { complain, get, live, post, save } from "./server.js";
import { redo, undo } from "./steps.js";

/** How far down each address was left. */
const scrolled = new Map();

/** The name and colour of what an answer said. */
function said({ kind, label }) {
  if (kind === "patch") return labels()[label];
  if (kind === "nucleus") return NUCLEUS_VERDICTS[label];
  return { text: `${label} missed`, colour: "#ffffff" };
}

/**
 * The page of answers from `start`. `filter` is a label's code, "nucleus", "field" or "all".
 * @returns {View}
 */
export function answersView([filter = "all", start = "0"]) {
  const address = `#answers/${filter}/${start}`;
  const [list, summary, pages] = [h("div"), h("p.quiet"), h("div.pages")];
  const refresh = h("button", { onclick: load, style: "visibility: hidden" }, "Show the latest");
  const option = (value, text) => h("option", { value, selected: `${value}` === filter }, text);
  const filters = h(
    "select",
    { "aria-label": "Label", onchange: () => (location.hash = `#answers/${filters.value}/0`) },
    option("all", "Every answer"),
    labels().map(({ code, text }) => option(code, text)),
    live.state.study.judgesNuclei && [option("nucleus", "Nuclei"), option("field", "Fields")],
  );
  const heading = h("div.heading", h("div", h("h1", "Answers"), summary), refresh, filters);
  const sheet = h("div.sheet", heading, list, pages);
  const element = h("div.review", sheet);
  const board = new QuestionBoard(correct, button("Esc", "Leave as it is", back));
  let cards = [];
  let listed = null;
  let editing = null;
  sheet.onscroll = () => sheet.isConnected && scrolled.set(address, sheet.scrollTop);

  function back() {
    fill(element, sheet);
    sheet.scrollTop = scrolled.get(address) ?? 0;
  }

  async function load() {
    const page = await get(`answers?only=${filter}&start=${start}`).catch(complain);
    if (!page) return;
    const { total, step, answers } = page;
    if (+start && !answers.length) return location.replace(`#answers/${filter}/0`);
    listed = page.answered;
    refresh.style.visibility = "hidden";
    summary.textContent = total
      ? `${count(total, "answer")}, newest first. Choose one to change it.`
      : "";
    cards = answers.map((answer) => draw({ answer, element: h("div.card") }));
    const none = filter === "all" ? "No answers yet" : "No such answer";
    const grid = h(
      "div.cards.small",
      cards.map((card) => card.element),
    );
    fill(list, total ? grid : notice(none, "Answers that you give or draw appear here."));
    const turn = (text, to) =>
      to >= 0 && to < total && h("a.button", { href: `#answers/${filter}/${to}` }, text);
    const range = `${number(+start + 1)} to ${number(+start + answers.length)}`;
    fill(
      pages,
      total > step && [turn("Newer", +start - step), range, turn("Older", +start + step)],
    );
    if (sheet.isConnected) back();
  }

  function draw(card) {
    const { answer, undone = false } = card;
    const { id, box, who, action, together } = answer;
    const { colour, text } = said(answer);
    const time = new Date(answer.time).toLocaleString([], {
      dateStyle: "medium",
      timeStyle: "short",
    });
    const verb = undone ? "Redo" : "Undo";
    card.element.classList.toggle("undone", undone);
    fill(
      card.element,
      h(
        "button.picture",
        { "aria-label": `Change ${text} on ${id}`, onclick: () => open(card) },
        h("img", { loading: "lazy", alt: "", src: `api/${answer.pictureRoute}` }),
      ),
      h(
        "div.body",
        h("h3", swatch(colour), h("span", { title: text }, text)),
        h(
          "p.spread",
          h("a", { href: boxAddress(id, box), title: `Show on ${id}` }, id),
          h(
            "button.link",
            {
              // A double click would undo, and then redo.
              onclick: ({ detail }) => detail < 2 && (undone ? redo : undo)(action),
              title: together > 1 ? `${verb} this answer for ${patches(together)}` : "",
            },
            together > 1 ? `${verb} all ${number(together)}` : verb,
          ),
        ),
        h("p.quiet.who", { title: who }, who || "Not recorded"),
        h("p.quiet", time),
      ),
    );
    return card;
  }

  async function open(card) {
    const question = await post("corrections", { key: card.answer.key }).then(loaded, complain);
    if (!question?.picture) return question && complain(question.error);
    editing = card;
    fill(element, board.element);
    board.show(question);
  }

  async function correct(choice, marks) {
    const [card, { key }] = [editing, board.question];
    if (!card) return;
    editing = null; // one press, one answer
    const answer = await save("corrections/answer", { key, choice, marks }, () => "Saved");
    if (!answer) return (editing = card);
    draw(Object.assign(card, { answer, undone: false }));
    back();
  }

  document.querySelector("nav a[href^='#answers']").setAttribute("href", address);
  load();
  return {
    element,
    keys: () => (sheet.isConnected ? {} : { ...board.keys, Escape: back }),
    hold: (key, down) => !sheet.isConnected && board.hold(key, down),
    update: ({ answered }) =>
      listed !== null && answered > listed && (refresh.style.visibility = ""),
    recover: () => listed === null && load(),
    show({ was, action, undone }) {
      const own = cards.filter(({ answer }) => answer.action === was);
      for (const card of own)
        draw(Object.assign(card, { undone, answer: { ...card.answer, action } }));
      own[0]?.element.scrollIntoView({ block: "nearest" });
      return own.length > 0;
    },
  };
}
