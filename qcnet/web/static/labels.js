// How each label is named and keyed.

import { live } from "./server.js";

const VERDICTS = [
  { key: "T", text: "Tie" },
  { key: "N", text: "None acceptable" },
  { key: "A", text: "Artefact" },
];

/** What a nucleus may be, in the order of the server's `Verdict`. */
export const NUCLEUS_VERDICTS = [
  { text: "Right", colour: "#00ffb0", meaning: "it and one nucleus overlap by more than half" },
  { text: "Spurious", colour: "#ff1a1a", meaning: "not a nucleus" },
  { text: "Merged", colour: "#ffee00", meaning: "more than one nucleus" },
  { text: "Split", colour: "#33bbff", meaning: "only part of a nucleus" },
  { text: "Bad outline", colour: "#ff8c00", meaning: "one nucleus, far too large or small" },
];

/** The classes and then the verdicts. A label's code is its position here. */
export function labels() {
  const { answers, classes, colours } = live.state.study;
  return answers.map((text, code) => ({
    code,
    colour: colours[code],
    ...(VERDICTS[code - classes] ?? { key: code < 9 ? `${code + 1}` : null, text }),
  }));
}

export const classes = () => labels().slice(0, live.state.study.classes);
export const verdicts = () => labels().slice(live.state.study.classes);
export const classifying = () => live.state.study?.task === "tiles";
