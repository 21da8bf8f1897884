// Every node is made here, and strings only ever become text, since targets choose their names.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function makeShape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const faint = (text) => make("span", { className: "faint" }, text);

// A Sum or a Change, with its exact value or its interval as a hint.
export const figureOf = (sum, format) =>
  make("span", { title: sum.detail(format) }, sum.brief(format));

// A section with no content is hidden.
export function fill(id, content) {
  byId(id).hidden = !content;
  byId(id).lastElementChild.replaceChildren(content || "");
}

// Follows the pointer, until it is called with no lines.
export function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => make("div", {}, line)));
  const isLow = event.clientY + 20 + tip.offsetHeight > innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${isLow ? event.clientY - tip.offsetHeight - 10 : event.clientY + 20}px`;
}
