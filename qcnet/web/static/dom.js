// Building the page. Text always goes in as text, never as markup.

/**
 * An element with these children, which its properties may precede. Hyphenated ones are attributes.
 * @type {<Tag extends string>(tag: Tag, ...children: unknown[]) => ElementOf<Tag>}
 */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

/** Replace an element's children. Lists are flattened, and false or absent ones left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const span = (text) => h("span", text);
export const kbd = (key) => key && h("kbd", { "aria-hidden": true }, key);
export const swatch = (colour) => h("i.swatch", { style: `background: ${colour}` });
export const hint = (key, text) => h("span.hint", h("kbd", key), text);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun, nouns = `${noun}s`) =>
  `${number(value)} ${value === 1 ? noun : nouns}`;
export const patches = (value) => count(value, "patch", "patches");
export const percent = (share, decimals = 0) => `${(100 * share).toFixed(decimals)}%`;
export const coordinates = (x, y) => `x ${Math.floor(x)}, y ${Math.floor(y)}`;

export function button(key, text, onclick) {
  return h("button", { onclick, "aria-keyshortcuts": key ?? "" }, kbd(key), text);
}

/** A list of colours with their meanings. Each row is [colour or colours, text, figure]. */
export function legend(rows) {
  const row = ([colours, text, figure]) =>
    h("li", [colours].flat().slice(0, 4).map(swatch), h("span", { title: text }, text), figure);
  return h("ul.rows", rows.filter(Boolean).map(row));
}

/** What a view shows in place of its contents. */
export function notice(title, text, ...more) {
  return h("div.notice", h("h1", title), h("p.quiet", text), ...more);
}

/** A canvas's context, cleared and sized to its box, in CSS pixels. */
export function cleared(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio) || 1);
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** A scale bar, and the function that fits it to so many microns per CSS pixel. */
export function scaleBar() {
  const element = h("div.scale");
  const fit = (microns) => {
    const power = 10 ** Math.floor(Math.log10(140 * microns));
    const length = power * [5, 2, 1].find((step) => step * power <= 140 * microns);
    element.style.width = `${length / microns}px`;
    element.textContent = length >= 1000 ? `${length / 1000} mm` : `${+length.toFixed(3)} µm`;
  };
  return { element, fit };
}
