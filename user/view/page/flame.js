// The flame graph. There is no tree: stacks are parted level by level, and only under boxes that
// are wide enough to draw.
import { byId, faint, make, showTip } from "./dom.js";
import { asShare, Change, sizeOf } from "./figures.js";

const LEAST_WIDTH = 0.002;
// Past so many boxes only wide ones are drawn, so that any profile is drawn quickly.
const MANY_BOXES = 4000;
const LEAST_WIDTH_OF_MANY = 0.02;
const ROOT = { name: "all", brief: "all", where: "", kind: "process" };

function placeAt(view, stack, level) {
  const { path } = stack;
  if (view.isInverted) return level === path.length ? stack.program : path[path.length - 1 - level];
  return level ? path[level - 1] : stack.program;
}

// In a comparison a box is as wide as both sides together, so what has gone can be seen too.
function childrenOf(view, parent) {
  const children = new Map();
  const level = parent.level + 1;
  let child;
  for (const stack of parent.stacks) {
    const place = placeAt(view, stack, level);
    if (place === undefined) continue;
    if (child?.place !== place) child = children.get(place);
    if (!child) {
      child = { place, parent, level, stacks: [], weight: 0 };
      children.set(place, child);
    }
    child.stacks.push(stack);
    child.weight += sizeOf(stack.amounts[view.measure.index]);
  }
  return [...children.values()];
}

function tipOf(view, node, root) {
  const { name, where } = view.places[node.place] ?? ROOT;
  const { format, index } = view.measure;
  const change = new Change(node.stacks, index);
  const read = (sum) => `${sum.brief(format)} (${sum.detail(format)})`;
  const figures = view.hasBase
    ? [`Change ${read(change)}`, `Now ${read(change.now)}`, `Base ${read(change.base)}`]
    : [`${view.measure.name} ${read(change.now)}, ${asShare(node.weight, root.weight)} of all`];
  return [make("b", {}, name), faint(where), ...figures];
}

// By name, so that a function keeps its shade from one page to the next.
function shadeOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  return hash / 1009;
}

function boxOf(view, node, left, width) {
  const place = view.places[node.place] ?? ROOT;
  const box = make("button", { type: "button", className: `box ${place.kind}`, node });
  let shade = shadeOf(place.name);

  if (view.hasBase) {
    const { now, base, value } = new Change(node.stacks, view.measure.index);
    box.className = `box ${value > 0 ? "more" : value < 0 ? "less" : "same"}`;
    shade = Math.sqrt(Math.abs(value) / Math.max(now.value, base.value, 1));
  }
  if (width > 0.02) box.append(place.brief, " ", faint(place.briefWhere ?? ""));
  else box.tabIndex = -1;
  if (view.matches) box.classList.add(view.matches[node.place] ? "match" : "other");
  box.style.setProperty("--shade", shade);
  return positioned(box, node.level, left, width);
}

function positioned(box, level, left, width) {
  box.style.setProperty("--row", level + 1);
  box.style.left = `${left * 100}%`;
  box.style.width = `${width * 100}%`;
  return box;
}

// The boxes under one that fills the width, widest first, and the number of the last level.
function layOut(view, top) {
  const boxes = [];
  const waiting = [{ node: top, left: 0 }];

  for (const { node, left } of waiting) {
    const least = top.weight * (boxes.length < MANY_BOXES ? LEAST_WIDTH : LEAST_WIDTH_OF_MANY);
    const children = childrenOf(view, node);
    const narrow = children.filter((child) => child.weight < least);
    let at = left;
    for (const child of children.filter((each) => each.weight >= least).sort(widestFirst)) {
      boxes.push(boxOf(view, child, at, child.weight / top.weight));
      waiting.push({ node: child, left: at });
      at += child.weight / top.weight;
    }
    const rest = narrow.reduce((sum, child) => sum + child.weight, 0);
    if (rest < least) continue;
    const words = `${narrow.length} too narrow to draw`;
    const box = make(
      "div",
      { className: "box narrow", title: words },
      rest > top.weight / 8 ? words : "",
    );
    boxes.push(positioned(box, node.level + 1, at, rest / top.weight));
  }
  return boxes;
}

const widestFirst = (a, b) => b.weight - a.weight || a.place - b.place;

function keyOfColours(view, boxes) {
  const swatch = (kind, words) => make("span", {}, make("i", { className: `box ${kind}` }), words);
  if (view.hasBase)
    return [
      swatch("more", "more than in the base"),
      swatch("less", "less"),
      "Width is both sides together. Click to zoom.",
    ];
  const kinds = new Set(boxes.map((box) => view.places[box.node?.place]?.kind));
  const shown = ["native", "python", "ruby"].filter((kind) => kinds.has(kind));
  return [...shown.map((kind) => swatch(kind, kind)), "Click to zoom."];
}

// Zooms along the places in `view.zoom` as far as they exist, and returns the stacks in sight.
export function drawFlame(view, stacks, onZoom) {
  const weighed = stacks.filter((stack) => sizeOf(stack.amounts[view.measure.index]) > 0);
  const weight = weighed.reduce((sum, stack) => sum + sizeOf(stack.amounts[view.measure.index]), 0);
  const trail = [{ level: -1, stacks: weighed, weight }];

  for (const place of view.zoom) {
    const next = childrenOf(view, trail.at(-1)).find((child) => child.place === place);
    if (!next) break;
    trail.push(next);
  }
  const boxes = [...trail.map((node) => boxOf(view, node, 0, 1)), ...layOut(view, trail.at(-1))];
  const rows = boxes.reduce((most, box) => Math.max(most, box.style.getPropertyValue("--row")), 0);
  const area = byId("boxes");

  for (const box of boxes.slice(0, trail.length - 1)) box.classList.add("passed");
  area.replaceChildren(...(weight ? boxes : [faint("No stack has any, by this measure.")]));
  area.style.setProperty("--rows", rows + 1);
  area.onpointerleave = (event) => showTip(event, null);
  area.onpointerover = (event) => {
    const node = event.target.closest(".box")?.node;
    showTip(event, node && tipOf(view, node, trail[0]));
  };
  area.onclick = (event) => {
    const zoom = [];
    let node = event.target.closest(".box")?.node;
    if (!node) return;
    for (; node.parent; node = node.parent) zoom.unshift(node.place);
    showTip(event, null);
    onZoom(zoom);
  };
  byId("key").replaceChildren(...keyOfColours(view, boxes));
  byId("reset").hidden = trail.length === 1;
  return trail.at(-1).stacks;
}
