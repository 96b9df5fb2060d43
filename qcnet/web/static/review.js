// The questions that the model wants answered, one after another.

import { boxAddress, slideAddress } from "./address.js";
import { button, count, fill, h, notice } from "./dom.js";
import { QuestionBoard, loaded } from "./question.js";
import { complain, live, post, save, saving } from "./server.js";
import { undoButton } from "./steps.js";

const nameOf = ({ key, outlinesRoute }) => key + outlinesRoute;

/**
 * @param {string} queue "review" for patches, or "nuclei" for single nuclei and fields.
 * @returns {View}
 */
export function reviewView(queue) {
  const element = h("div.review");
  if (queue === "nuclei" && !live.state.study.judgesNuclei) {
    const text = "These questions need candidates, and the scorer as the learner.";
    return { element: notice("This study does not judge single nuclei", text) };
  }
  const skip = (event) => (current?.error || board.seen(event)) && send("skip", {}, "Skipped");
  const board = new QuestionBoard(
    (choice, marks) => current?.picture && send("answer", { choice, marks }, "Saved"),
    button("S", "Skip", skip),
    undoButton(),
    button("J", "Show on slide", jump),
  );
  let loading = new Map();
  /** The question after this one, once it has loaded. @type {Question} */
  let following = null;
  /** @type {Question} */
  let current = null;
  let showing = null;
  let turns = Promise.resolve(null);
  let pending = 0;

  /** Show what `ask` replies. Until then no key answers, as it would be about a question unseen. */
  function turn(ask) {
    pending += 1;
    element.ariaBusy = "true";
    const slow = setTimeout(() => element.classList.add("waiting"), 200);
    turns = turns
      .then(ask)
      .then((reply) => reply && show(reply))
      .catch(complain)
      .finally(() => {
        clearTimeout(slow);
        pending -= 1;
        element.ariaBusy = `${pending > 0}`;
        element.classList.remove("waiting");
      });
  }

  async function show({ questions: [first, ...later], ...pool }) {
    // One that is on screen already stays as it is, with its marks.
    const shown = first && current?.picture && nameOf(first) === nameOf(current);
    following = null;
    if (!shown) {
      current = null;
      if (!first) return tell(JSON.stringify(pool), () => empty(pool));
      const ahead = await loading.get(nameOf(first));
      current = ahead?.picture ? ahead : await loaded(first);
    }
    const own = (loading = new Map(
      later.map((each) => [nameOf(each), loading.get(nameOf(each)) ?? loaded(each)]),
    ));
    const [second] = own.values();
    second?.then((question) => own === loading && (following = question));
    if (shown) return;
    if (current.error) {
      const again = button("S", "Skip it", skip);
      return tell(current, () => notice("This cannot be shown", current.error.message, again));
    }
    tell(board, () => board.element);
    board.show(current);
  }

  function tell(subject, contents) {
    if (showing !== subject) fill(element, contents());
    showing = subject;
  }

  function empty({ finished = false, skipped = 0, elsewhere = 0 }) {
    if (!finished)
      return notice("Choosing the next question", "It appears as soon as it is ready.");
    if (!skipped && !elsewhere)
      return notice("Nothing is left to label", "Every question has an answer.", undoButton());
    const left = [
      skipped && `${count(skipped, "question was", "questions were")} skipped.`,
      elsewhere && `${count(elsewhere, "question is", "questions are")} open in another tab.`,
    ];
    const again = button(null, "Ask them here", () => turn(() => post(`${route}/reclaim`)));
    return notice("Nothing else is left", left.filter(Boolean).join(" "), again, undoButton());
  }

  function send(verb, body, confirmation) {
    if (!current || pending || saving()) return;
    const asked = current;
    // The next question does not wait for the disk, though an answer to it does.
    if (showing === board && following?.picture) board.show((current = following));
    turn(async () => {
      const reply = await save(`${route}/${verb}`, { key: asked.key, ...body }, () => confirmation);
      if (reply) return reply;
      if (current !== asked) board.show((current = { ...asked, marks: body.marks }));
      return post(route); // the question stands, unless another tab has taken it
    });
  }

  function jump() {
    if (!current) return;
    const { kind, id, box, view } = current;
    location.hash = kind === "patch" ? slideAddress(id, box[0], box[1]) : boxAddress(id, view);
  }

  const route = `questions/${queue}`;
  const next = () => turn(() => post(route));
  next();
  return {
    element,
    keys: () => ({ ...board.keys, S: skip, J: jump }),
    hold: (key, down) => board.hold(key, down),
    update: () => current || pending || next(),
    recover: () => current?.error && next(),
    show: (step) => step.view === queue && (next(), true),
  };
}
