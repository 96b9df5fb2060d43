// Every view's address, and places as people type them.

/** The view's name, then its arguments. */
export function partsOf(hash) {
  return hash.slice(1).split("/").map(decoded);
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // a percent sign that was typed as it is
  }
}

/** Of a slide; with x and y, of the patch there; with a side too, of the square around them. */
export function slideAddress(id, ...numbers) {
  return ["#slide", encodeURIComponent(id), ...numbers.map(Math.floor)].join("/");
}

/** Of a level-0 box with its surroundings. */
export function boxAddress(id, [x, y, width, height]) {
  return slideAddress(id, x + width / 2, y + height / 2, 2 * Math.max(width, height));
}

/**
 * The address of "ID", "ID X Y", a row of a table, a link, or "X Y" on the `current` slide.
 * Null if it names none of the slides.
 */
export function typedAddress(typed, ids, current) {
  const text = typed.trim();
  if (text.includes("#slide/")) return text.slice(text.indexOf("#slide/"));
  // A table quotes some names, and puts an apostrophe before one that looks like a formula.
  const bare = text.replace(/^"((?:[^"]|"")*)"/, (_, name) => name.replaceAll('""', '"'));
  const places = ids
    .flatMap((id) => [id, `'${id}`].map((name) => ({ id, name })))
    .filter(({ name }) => bare.startsWith(name) && /^($|[\s,;])/.test(bare.slice(name.length)))
    .toSorted((a, b) => b.name.length - a.name.length)
    .map(({ id, name }) => ({ id, rest: bare.slice(name.length) }));
  for (const { id, rest } of [...places, { id: current, rest: text }]) {
    const point = /^[\s,;·]*(?:x\s*)?([\d.]+)[\s,;]+(?:y\s*)?([\d.]+)/.exec(rest);
    if (id && point) return slideAddress(id, +point[1], +point[2]);
    if (id && text && !rest) return slideAddress(id);
  }
  return null;
}
