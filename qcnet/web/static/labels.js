// How each label is named and keyed.

import { live } from "./server.js";

const VERDICTS = [
  { key: "T", text: "Tie" },
  { key: "N", text: "None acceptable" },
  { key: "A", text: "Artefact" },
];

/** The classes and then the verdicts. A label's code is its position here. */
export function labels() {
  const { answers, classes, colours } = live.state.study;
  return answers.map((text, code) => ({
    code,
    colour: colours[code],
    isClass: code < classes,
    ...(VERDICTS[code - classes] ?? { key: code < 9 ? `${code + 1}` : null, text }),
  }));
}
