// Holds what the reader has chosen, and draws the page again when that changes.
import { chartOf } from "./chart.js";
import { byId, faint, figureOf, fill, make } from "./dom.js";
import { asBytes, asShare, Change, groupBy, MEASURES, sizeOf } from "./figures.js";
import { drawFlame } from "./flame.js";
import { histogramOf, sizesOf } from "./histogram.js";
import { passesThrough, readStacks, searchPlaces } from "./stacks.js";
import { censusTable, processTable, sizeTable, stackTable } from "./tables.js";

const MOST_NOTICES = 100;
const CENSUS_SECTIONS = {
  types: "types",
  internal_types: "internal_types",
  holders: "holders",
  parts: "totals",
  waste: "waste",
};

const data = JSON.parse(byId("data").textContent);
const hasBase = data.sides.length > 1;
const everyone = data.sides.flatMap((side, isBase) =>
  [...side.processes, ...side.censuses].map((process) => named({ ...process, isBase })),
);
const offered = MEASURES.filter(({ index }) =>
  data.sides.every((side) => side.processes.some(({ weights }) => weights & (1 << index))),
);
const state = {
  hasBase,
  texts: data.texts,
  measures: offered,
  measure: offered.find(({ index }) => index === data.weight) ?? offered.at(-1) ?? MEASURES[0],
  zoom: [],
};

// Pids differ between two runs, so there a process is known by its names alone.
function named(process) {
  const { comm, container, pid, pids, exited } = process;
  const program = [comm, container && `[${container}]`].filter(Boolean).join(" ") || "(host)";
  const detail = [pids && `${pids.length} processes`, pid, exited && "ended"]
    .filter(Boolean)
    .join(", ");
  return { ...process, program, label: hasBase || !detail ? program : `${program} (${detail})` };
}

function describeRun({ run, censuses }) {
  if (!run.duration_s) return "";
  const end = `${run.timestamp.slice(0, 19).replace("T", " ")} UTC`;
  return `${run.duration} until ${end}${censuses.length ? "" : `, ${run.method}`}`;
}

function drawTotals(processes) {
  const tile = (name, ...content) => make("div", {}, faint(name), make("b", {}, ...content));
  const counted = processes.filter((owner) => owner.amounts).map((owner) => ({ ...owner, owner }));
  const tiles = offered.map(({ name, format, index }) => {
    const measured = counted.filter(({ weights }) => weights & (1 << index));
    const change = new Change(measured, index);
    if (!measured.length) return tile(name, "–");
    const className = change.value > 0 ? "more" : "less";
    const beside = hasBase ? make("small", { className }, figureOf(change, format)) : "";
    return tile(name, figureOf(change.now, format), beside);
  });
  const resident = processes.filter((process) => !process.isBase && "rss_bytes" in process);
  const rss = resident.reduce((sum, process) => sum + process.rss_bytes, 0);
  byId("totals").replaceChildren(...tiles, resident.length ? tile("RSS", asBytes(rss)) : "");
}

function drawNotices(processes) {
  const ofRuns = data.sides.flatMap(({ run }, isBase) =>
    [...run.losses, ...run.notices.map(({ message }) => message)].map(
      (words) => (isBase ? "In the base: " : "") + words,
    ),
  );
  const ofProcesses = processes.flatMap(({ label, isBase, notices }) =>
    notices.map(({ message }) => `${label}${isBase ? " (base)" : ""}: ${message}`),
  );
  const all = [...new Set([...ofRuns, ...ofProcesses])];
  const [summary, list] = byId("notices").children;
  byId("notices").hidden = !all.length;
  byId("notices").open = all.length <= 2;
  summary.textContent = `${all.length} ${all.length > 1 ? "notices" : "notice"}`;
  list.replaceChildren(...all.slice(0, MOST_NOTICES).map((words) => make("li", {}, words)));
  if (all.length > MOST_NOTICES) list.append(make("li", {}, "Choose a process to see the rest."));
}

function drawStacks() {
  const label = byId("process").value;
  const stacks = state.stacks.filter(({ owner }) => !label || owner.label === label);
  const weightOf = (some) =>
    some.reduce((sum, { amounts }) => sum + sizeOf(amounts[state.measure.index]), 0);

  byId("flame").hidden = !stacks.length;
  state.isInverted = byId("inverted").checked;
  state.matches = state.words && searchPlaces(state.places, state.words);
  const inSight = drawFlame(state, stacks, zoomTo);
  const found = state.words
    ? inSight.filter((each) => passesThrough(each, state.matches))
    : inSight;
  byId("matched").textContent = state.words
    ? `${asShare(weightOf(found), weightOf(inSight))} matches`
    : "";
  fill("stacks", stackTable(state, found));
}

// What was live at the peak is not known by size, so the live bytes stand in for it.
function drawSizes(processes) {
  const sizes = sizesOf(state, processes);
  const known = offered.filter((measure) => measure !== MEASURES.at(-1));
  const shown = known.includes(state.measure) ? state.measure : known.at(-1);
  if (!sizes.length || !shown) return fill("sizes", null);
  const table = make(
    "details",
    {},
    make("summary", { className: "key" }, "As a table"),
    sizeTable(state, sizes, known),
  );
  byId("sizes").firstElementChild.textContent = `${shown.name} by size`;
  fill("sizes", make("div", {}, histogramOf(state, sizes, shown), table));
}

function zoomTo(zoom) {
  state.zoom = zoom;
  drawStacks();
}

function draw() {
  const label = byId("process").value;
  const processes = everyone.filter((process) => !label || process.label === label);

  state.words = byId("search").value.trim().toLowerCase();
  for (const button of byId("measures").children)
    button.ariaPressed = button.textContent === state.measure.name;
  drawTotals(processes);
  drawNotices(processes);
  drawStacks();
  fill("memory", chartOf(processes));
  drawSizes(processes);
  for (const [id, table] of Object.entries(CENSUS_SECTIONS))
    fill(id, censusTable(state, processes, table));
  fill("processes", processTable(state, everyone, chooseProcess));
}

function chooseProcess(label) {
  byId("process").value = label;
  draw();
}

function chooseLines() {
  Object.assign(state, readStacks(data, everyone, byId("lines").checked), { zoom: [] });
  draw();
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function onKey(event) {
  if (event.key === "Escape") zoomTo([]);
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
}

function start() {
  const labels = groupBy(everyone, (process) => process.label).map(([{ label }]) => label);
  const [now, base] = data.sides.map(describeRun);

  if (everyone.some((process) => process.counts_touches))
    [MEASURES[0].name, MEASURES[1].name] = ["Page faults", "Bytes first touched"];
  document.title = `heapsnoop: ${labels.length === 1 ? labels[0] : `${labels.length} processes`}`;
  byId("run").textContent = hasBase ? `${now}, against a base${base && ` of ${base}`}` : now;
  if (labels.length !== 1) byId("process").append(new Option(`All ${labels.length} processes`, ""));
  for (const label of labels.sort()) byId("process").append(new Option(label, label));
  for (const measure of offered) {
    const onclick = () => {
      state.measure = measure;
      draw();
    };
    byId("measures").append(make("button", { type: "button", onclick }, measure.name));
  }
  byId("process").onchange = draw;
  byId("search").oninput = draw;
  byId("lines").onchange = chooseLines;
  byId("inverted").onchange = () => zoomTo([]);
  byId("reset").onclick = () => zoomTo([]);
  byId("theme").onclick = switchTheme;
  document.onkeydown = onKey;
  // Lines move from one version of a program to the next.
  byId("lines").checked = !hasBase;
  chooseLines();
}

start();
