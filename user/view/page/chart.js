// Memory over time, for the processes that had the most. Each has been watched for a time of its
// own, so they are not added up.
import { makeShape } from "./dom.js";
import { asBytes } from "./figures.js";
import { labelBelow, newPlot, PLOT, ticksTo, withKey } from "./plot.js";

const MOST_CHARTED = 5;
const TIME_UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

const largest = (lines, axis) =>
  lines.reduce((most, { points }) => Math.max(most, ...points.map((point) => point[axis])), 0);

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
  const { chart, y } = newPlot(largest(lines, 1), asBytes);
  const x = (time) => PLOT.left + (time / seconds) * (PLOT.right - PLOT.left);
  const [unit, unitName] = TIME_UNITS.find(([each]) => seconds >= 3 * each) ?? TIME_UNITS.at(-1);

  for (const time of ticksTo(seconds, unit)) {
    const words = `${Number((time / unit).toPrecision(6))} ${unitName}`;
    chart.append(labelBelow(x(time), words));
  }
  for (const { name, style, points } of lines) {
    const path = points.map(([time, size]) => `${x(time)},${y(size)}`).join(" ");
    chart.append(
      makeShape("polyline", { class: style, points: path }, makeShape("title", {}, name)),
    );
  }
  return withKey(chart, lines);
}
