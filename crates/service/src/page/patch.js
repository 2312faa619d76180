// Brings a view up to date in place, so that a refresh takes nothing from under the person who uses it:
// not the focus, a selection, a scroll position or what is typed.

/** Nodes of one kind can stand for each other. One with `data-keep` stays untouched for as long as that is the same. */
function kindOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const link = node.matches("tr") ? node.querySelector("a.row") : node;
  return JSON.stringify([node.tagName, node.className, node.id, node.dataset.keep, link?.getAttribute("href")]);
}

function patchAttributes(old, wanted) {
  // Whether a `details` is open is the reader's choice.
  for (const name of new Set(
    [...old.getAttributeNames(), ...wanted.getAttributeNames()].filter((it) => it !== "open"),
  )) {
    const value = wanted.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    // The content security policy allows styles only through the object model.
    if (name === "style") old.style.cssText = wanted.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
}

/** Makes the children of `parent` like the nodes given, which it uses up. */
export function patchChildren(parent, nodes) {
  const [olds, kinds] = [[...parent.childNodes], nodes.map(kindOf)];
  const oldKinds = olds.map(kindOf);
  const stays = olds.map((old, index) => Boolean(old.dataset?.keep) && kinds.includes(oldKinds[index]));
  let next = 0;
  nodes.forEach((node, index) => {
    const match = oldKinds.indexOf(kinds[index], next);
    if (match < 0 || stays.slice(next, match).includes(true)) return parent.insertBefore(node, olds[next] ?? null);
    olds.slice(next, match).forEach((old) => old.remove());
    next = match + 1;
    const old = olds[match];
    if (!(old instanceof Element)) {
      if (old.data !== node.data) old.data = node.data;
    } else if (!old.dataset.keep) {
      patchAttributes(old, node);
      patchChildren(old, [...node.childNodes]);
    }
  });
  olds.slice(next).forEach((old) => old.remove());
}
