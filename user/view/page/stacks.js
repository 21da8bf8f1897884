// Reads the stacks of page_data.c. A stack's path runs from its outermost frame inward, as indices
// into `places`, in which frames that read the same have one entry.

const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

class Places {
  all = [];
  indices = new Map();

  indexOf(key, describe) {
    if (!this.indices.has(key)) this.indices.set(key, this.all.push(describe()) - 1);
    return this.indices.get(key);
  }

  // Something that stands in a path, and is not code.
  marker(name, kind) {
    return this.indexOf(`${kind} ${name}`, () => ({ name, brief: name, where: "", kind }));
  }
}

function placeOfFrame(places, texts, frame, withLines) {
  const [name, brief, file, , module, kind] = frame.map((index) => texts[index]);
  const line = withLines && frame[3] ? `:${frame[3]}` : "";
  // A new release may be in another folder.
  return places.indexOf(`${frame[0]} ${frame[2]} ${line} ${baseName(module ?? "")}`, () => ({
    name,
    brief,
    kind,
    module,
    nameless: !frame[6] && `[${baseName(module ?? "unknown")}]`,
    where: file ? file + line : (module ?? ""),
    briefWhere: file ? baseName(file) + line : "",
  }));
}

// Equal paths get equal keys. With 52 bits, a million others do not.
function keyOfPath(path) {
  let low = 1;
  let high = 2;
  for (let i = 0; i < path.length; i++) {
    low = Math.imul(low ^ (low >>> 15) ^ path[i], 0x9e3779b1);
    high = Math.imul(high ^ (high >>> 13) ^ path[i], 0x85ebca6b);
  }
  return (low >>> 0) * 2 ** 20 + (high >>> 12);
}

export function readStacks({ texts, frames }, processes, withLines) {
  const places = new Places();
  const ofFrame = frames.map((frame) => placeOfFrame(places, texts, frame, withLines));
  const stacks = [];

  for (const owner of processes) {
    const program = places.marker(owner.program, "process");
    for (const list of owner.stacks ?? []) {
      const cut = texts[list[2]];
      const path = cut ? [places.marker(`[cut short: ${cut}]`, "marker")] : [];
      for (let i = 3; i < list.length; i++) path.push(ofFrame[list[i]]);
      if (!path.length) path.push(places.marker("[no frames]", "marker"));
      const [amounts, trend] = list;
      stacks.push({ owner, program, path, amounts, trend: texts[trend], key: keyOfPath(path) });
    }
  }
  return { places: places.all, stacks };
}

// For each place, whether the words occur in it.
export function searchPlaces(places, words) {
  return places.map(({ name, where, module }) =>
    `${name} ${where} ${module ?? ""}`.toLowerCase().includes(words),
  );
}

export const passesThrough = (stack, matches) =>
  matches[stack.program] || stack.path.some((place) => matches[place]);
