// Amounts and how they read. An amount is a number, or for an estimate [value, below, above, margin].

function scaled(value, base, suffixes) {
  let rest = value;
  let step = 0;
  for (; Math.abs(rest) >= base - 0.5 && step < suffixes.length - 1; step++) rest /= base;
  return rest.toFixed(step && Math.abs(rest) < 9.95 ? 1 : 0) + suffixes[step];
}

export const asCount = (value) => scaled(value, 1000, ["", "k", "M", "G", "T", "P", "E"]);
export const asBytes = (value) =>
  scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
export const inFull = (value) => Math.round(value).toLocaleString("en");
export const signed = (value, format) => (value > 0 ? "+" : "") + format(value);

export function asShare(part, whole) {
  const percent = whole ? (part / whole) * 100 : 0;
  return `${percent.toFixed(Math.abs(percent) < 9.95 ? 1 : 0)}%`;
}

// In the order of enum weight.
export const MEASURES = [
  { name: "Calls", format: asCount },
  { name: "Bytes allocated", format: asBytes },
  { name: "Live blocks", format: asCount },
  { name: "Live bytes", format: asBytes },
  { name: "Bytes at peak", format: asBytes },
].map((measure, index) => ({ ...measure, index }));

export const sizeOf = (amount) => (typeof amount === "number" ? amount : amount[0]);

export class Sum {
  value = 0;
  below = 0;
  above = 0;
  squares = 0;
  estimated = false;

  add(amount) {
    this.value += sizeOf(amount);
    if (typeof amount === "number") return;
    this.below += amount[1];
    this.above += amount[2];
    this.squares += amount[3] ** 2;
    this.estimated = true;
  }

  get low() {
    return Math.max(0, this.value - this.below - Math.sqrt(this.squares));
  }

  get high() {
    return this.value + this.above + Math.sqrt(this.squares);
  }

  brief(format) {
    return (this.estimated ? "~" : "") + format(this.value);
  }

  detail(format) {
    if (!this.estimated) return inFull(this.value);
    return `${format(this.low)} to ${format(this.high)}`;
  }
}

// What rows add up to in the profile, and in its base if there is one.
export class Change {
  now = new Sum();
  base = new Sum();

  constructor(rows, index) {
    for (const row of rows) (row.owner.isBase ? this.base : this.now).add(row.amounts[index]);
  }

  get value() {
    return this.now.value - this.base.value;
  }

  brief(format) {
    return (this.now.estimated || this.base.estimated ? "~" : "") + signed(this.value, format);
  }

  detail(format) {
    if (!this.now.estimated && !this.base.estimated) return signed(this.value, inFull);
    const [low, high] = [this.now.low - this.base.high, this.now.high - this.base.low];
    return `${signed(low, format)} to ${signed(high, format)}`;
  }
}

// The same as a Change's value, for ranking many rows.
export function netOf(rows, index) {
  let net = 0;
  for (const row of rows) net += sizeOf(row.amounts[index]) * (row.owner.isBase ? -1 : 1);
  return net;
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}
