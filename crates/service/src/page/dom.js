// Builds the DOM. Every string becomes a text node, so nothing recorded can become markup.

/** What would hide, reorder or imitate text: controls, bidi marks, zero-width and odd spaces. */
const HIDDEN = /((?![ \t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;
/** Past this many in one text they are still spelled out, but get no element each. */
const MARKED_PER_TEXT = 2000;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

export const hasHidden = (text) => text.search(HIDDEN) >= 0;

/** The text with its hidden characters spelled out, for where no element can stand. */
export const spelledOut = (text) => text.replace(HIDDEN, (character) => `⟨${codePoint(character)}⟩`);

function appendText(parent, text) {
  const parts = text.split(HIDDEN);
  if (parts.length > 2 * MARKED_PER_TEXT) return parent.append(spelledOut(text));
  parts.forEach((part, index) => {
    if (part) parent.append(index % 2 ? h("mark.hidden-character", codePoint(part)) : part);
  });
}

const isAbsent = (value) => value === null || value === undefined || value === false;

/** `h("a.row", { href, onclick, style: { left } }, …children)`; the attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name === "style") Object.entries(value).forEach((property) => element.style.setProperty(...property));
    else if (name.startsWith("on")) element[name] = value;
    else if (name === "title" || name.startsWith("aria-")) element.setAttribute(name, spelledOut(String(value)));
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (!isAbsent(child)) appendText(element, String(child));
  }
  return element;
}

/** The address of a view. Empty parameters are left out. */
export function href(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?"}${query}`;
}

let toastTimer;

export function toast(...message) {
  const box = document.getElementById("toast");
  box.replaceChildren(h("p", ...message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), 10_000);
}
