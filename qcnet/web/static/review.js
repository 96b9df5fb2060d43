// The review queue: the patches that the model wants answered, one after another.

import { button, count, fill, h, notice, number } from "./dom.js";
import { QuestionBoard, loaded, routeOf } from "./question.js";
import { complain, live, post, save, undo } from "./server.js";

export function reviewView() {
  const element = h("div.review");
  const place = h("span.readout");
  const actions = { S: () => send("skip", {}, "Skipped"), U: takeBack, J: jump };
  const board = new QuestionBoard(
    (shown) => current?.picture && send("answer", { shown }, "Saved"),
    h("span.gap"),
    button("S", "Skip", actions.S),
    button("U", "Undo", actions.U),
    button("J", "Show on slide", actions.J),
  );
  const title = h("div.titlebar", null, h("h1", null, prompt()), place);
  let loading = new Map();
  let current = null;
  let showing = null;
  let busy = false;

  /** One thing at a time: a key pressed during a save would answer a patch not yet seen. */
  async function turn(ask) {
    if (busy) return;
    busy = true;
    const slow = setTimeout(() => element.classList.add("waiting"), 200);
    try {
      const reply = await ask();
      if (reply) await show(reply);
    } catch (error) {
      complain(error.message);
    } finally {
      clearTimeout(slow);
      element.classList.remove("waiting");
      busy = false;
    }
  }

  async function show({ questions, finished }) {
    const fetched = (question) => loaded(question).catch((error) => ({ ...question, error }));
    const load = (question) => loading.get(routeOf(question)) ?? fetched(question);
    current = null;
    if (!questions.length) return tell(finished && live.state.skipped, () => empty(finished));
    const ahead = await loading.get(routeOf(questions[0]));
    current = ahead?.picture ? ahead : await fetched(questions[0]);
    loading = new Map(questions.slice(1).map((question) => [routeOf(question), load(question)]));
    if (current.error) {
      const skip = button("S", "Skip it", actions.S);
      return tell(current, () => notice("This patch cannot be shown", current.error.message, skip));
    }
    tell(board, () => [title, board.element]);
    place.textContent = `${current.id}  ·  x ${number(current.x)}, y ${number(current.y)}`;
    board.show(current);
  }

  function tell(subject, contents) {
    if (showing !== subject) fill(element, contents());
    showing = subject;
  }

  function empty(finished) {
    const back = button("U", "Undo", takeBack);
    const { skipped } = live.state;
    if (!finished)
      return notice("Choosing the next patch", "It appears here as soon as it is ready.");
    if (!skipped) return notice("Nothing is left to label", "Every patch has an answer.", back);
    const again = button(null, "Ask them again", () => turn(() => post("skipped")));
    return notice(
      "Nothing else is left",
      `You skipped ${count(skipped, "patch", "patches")}.`,
      again,
      back,
    );
  }

  function send(verb, body, confirmation) {
    if (current) turn(() => save(`${routeOf(current)}/${verb}`, body, () => confirmation));
  }

  function takeBack() {
    turn(async () => (await undo()) && post("questions"));
  }

  function jump() {
    if (current) location.hash = `#slide/${current.slide}/${current.x}/${current.y}`;
  }

  const next = () => turn(() => post("questions"));
  next();
  return {
    element,
    keys: () => ({ ...board.keys, ...actions }),
    hold: (key, down) => board.hold(key, down),
    update: () => current || next(),
  };
}

function prompt() {
  const { outlined, classes } = live.state.study;
  if (!outlined) return "What is this patch?";
  return classes > 1 ? "Which outlines fit the nuclei best?" : "Do the outlines fit the nuclei?";
}
