// What a key press means, on any keyboard layout.

const WITH_CONTROL = { Z: "U", Y: "Y" };

/**
 * The names that a press may go by, best first: the character typed, then the key's place.
 * Digits need Shift on some layouts, and others have no Latin letters.
 * @param {Partial<KeyboardEvent>} event
 */
export function namesOf({ key, code, ctrlKey, metaKey, altKey, shiftKey }) {
  const typed = key.length === 1 ? key.toUpperCase() : key;
  const [, digit, letter] = /^(?:Digit(\d)|Key(.))$/.exec(code) ?? [];
  const names = [typed, digit, /^[\u0370-\uffff]$/.test(key) && letter].filter(Boolean);
  // AltGr, which some layouts need for a symbol, arrives as Ctrl and Alt together.
  if (ctrlKey && altKey) return /^\w$/.test(key) ? [] : [typed];
  if (!ctrlKey && !metaKey) return altKey ? [] : names;
  const name = WITH_CONTROL[names.at(-1)];
  return name ? [shiftKey ? "Y" : name] : [];
}

/** The keys that zoom, given the function that zooms by a factor. */
export function zoomKeys(zoom) {
  const [closer, further] = [() => zoom(2), () => zoom(0.5)];
  return { "+": closer, "=": closer, "-": further };
}
