// Memory over time, for the processes that had the most. Each has been watched for a time of its
// own, so they are not added up.
import { make, makeShape } from "./dom.js";
import { asBytes } from "./figures.js";

const MOST_CHARTED = 5;
const PLOT = { left: 62, right: 585, top: 12, bottom: 206 };
const TIME_UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

const largest = (lines, axis) =>
  lines.reduce((most, { points }) => Math.max(most, ...points.map((point) => point[axis])), 0);

// From zero, in round steps of a unit.
function ticksTo(end, unit) {
  const rough = end / unit / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  return Array.from({ length: Math.floor(end / unit / step) + 1 }, (_, i) => i * step * unit);
}

function linesOf(process) {
  return Object.entries(process.memory).map(([name, points]) => ({
    name: `${process.label}${process.isBase ? " (base)" : ""}: ${name}`,
    isDashed: name === "anonymous RSS",
    points,
  }));
}

export function chartOf(processes) {
  const lines = processes
    .filter((process) => process.memory)
    .map(linesOf)
    .sort((a, b) => largest(b, 1) - largest(a, 1))
    .slice(0, MOST_CHARTED)
    .flatMap((own, colour) =>
      own.map((line) => ({ ...line, style: `line c${colour}${line.isDashed ? " dashed" : ""}` })),
    );
  if (!lines.length) return null;

  const seconds = largest(lines, 0) || 1;
  const bytes = Math.max(largest(lines, 1) * 1.05, 1024);
  const x = (time) => PLOT.left + (time / seconds) * (PLOT.right - PLOT.left);
  const y = (size) => PLOT.bottom - (size / bytes) * (PLOT.bottom - PLOT.top);
  const [unit, unitName] = TIME_UNITS.find(([each]) => seconds >= 3 * each) ?? TIME_UNITS.at(-1);
  const chart = makeShape("svg", { viewBox: "0 0 600 230", role: "img" });

  for (const size of ticksTo(bytes, 1024 ** Math.floor(Math.log2(bytes / 2) / 10)))
    chart.append(
      makeShape("path", { class: "grid", d: `M${PLOT.left} ${y(size)}H${PLOT.right}` }),
      makeShape("text", { class: "size", x: PLOT.left - 8, y: y(size) + 4 }, asBytes(size)),
    );
  for (const time of ticksTo(seconds, unit)) {
    const words = `${Number((time / unit).toPrecision(6))} ${unitName}`;
    chart.append(makeShape("text", { x: x(time), y: PLOT.bottom + 18 }, words));
  }
  for (const { name, style, points } of lines) {
    const path = points.map(([time, size]) => `${x(time)},${y(size)}`).join(" ");
    chart.append(
      makeShape("polyline", { class: style, points: path }, makeShape("title", {}, name)),
    );
  }
  const key = lines.map(({ name, style }) =>
    make("span", {}, make("i", { className: style }), name),
  );
  return make("div", {}, chart, make("p", { className: "key" }, ...key));
}
