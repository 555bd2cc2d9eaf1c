// Zones, masks and lines as the editor holds them, and as a zone file does.
// A shape is {kind, name, corners, limit, area, density_limit}, with its numbers as they were typed.

export const NUMBERS = {
  limit: { label: "Limit, people", form: /^\d{1,9}$/, advice: "Write the limit as a whole number." },
  area: { label: "Area, m²", form: /^(?=.*[1-9])\d{1,9}(\.\d+)?$/, advice: "Write the area like 12.5." },
  density_limit: { label: "Limit per m²", form: /^(?=.*[1-9])\d{1,9}(\.\d+)?$/, advice: "Write the limit per m² like 2.5." },
};

export const tidied = (name) => name.trim().replace(/\s+/g, " ");
const typed = (shape) => Object.keys(NUMBERS).filter((key) => shape[key]?.trim());

export function newShape(kind, others) {
  let number = 1;
  while (others.some((other) => other.name === `${kind} ${number}`)) number += 1;
  return { kind, name: `${kind} ${number}`, corners: [] };
}

/** Why it cannot be used yet. A zone with no corners is the whole picture. */
export function problemOf(shape, all) {
  const { kind, corners } = shape;
  if (!tidied(shape.name)) return "Give it a name.";
  const first = all.find((other) => other.kind === kind && tidied(other.name) === tidied(shape.name));
  if (kind !== "mask" && first !== shape) return "Give it a name of its own.";
  if (kind === "line") return corners.length < 2 || `${corners[0]}` === `${corners[1]}` ? "Click its two ends." : null;
  if ((corners.length || kind === "mask") && !hasArea(corners)) return "Click three or more corners, not on one line.";
  const wrong = typed(shape).find((key) => !NUMBERS[key].form.test(shape[key].trim()));
  if (wrong) return NUMBERS[wrong].advice;
  return shape.density_limit?.trim() && !shape.area?.trim() ? "A limit per m² needs the area." : null;
}

function hasArea([first, ...rest]) {
  const arms = rest.map(([x, y]) => [x - first[0], y - first[1]]);
  return arms.some(([ax, ay]) => arms.some(([bx, by]) => Math.abs(ax * by - ay * bx) > 1e-7));
}

/** The text of a zone file with the usable shapes, or "" if there is none. By default they are for any source. */
export function toZoneFile(shapes, sourceOf = () => undefined) {
  const file = { zones: [], lines: undefined };
  for (const shape of shapes.filter((one) => !problemOf(one, shapes))) {
    const { kind, corners } = shape;
    const table = { name: tidied(shape.name), source: sourceOf(shape) };
    if (kind === "line") {
      (file.lines ??= []).push({ ...table, from: corners[0], to: corners[1] });
      continue;
    }
    for (const key of typed(shape)) table[key] = Number(shape[key]);
    file.zones.push({ ...table, polygon: corners.length ? corners : undefined, exclude: kind === "mask" || undefined });
  }
  return file.zones.length || file.lines ? JSON.stringify(file) : "";
}

export function fromZoneFile(text) {
  const { zones = [], lines = [] } = JSON.parse(text);
  const numbers = (zone) => Object.fromEntries(Object.keys(NUMBERS).map((key) => [key, `${zone[key] ?? ""}`]));
  return [
    ...zones.map(({ name, source, polygon, exclude, ...rest }) => ({
      kind: exclude ? "mask" : "zone",
      name,
      source,
      corners: polygon,
      ...numbers(rest),
    })),
    ...lines.map(({ name, source, from, to }) => ({ kind: "line", name, source, corners: [from, to] })),
  ];
}

/** Where in a finished outline a new corner makes the shortest detour. */
export function placeFor(corners, corner) {
  const far = ([ax, ay], [bx, by]) => Math.hypot(ax - bx, ay - by);
  const detours = corners.map((one, place) => {
    const next = corners[(place + 1) % corners.length];
    return far(one, corner) + far(corner, next) - far(one, next);
  });
  return detours.indexOf(Math.min(...detours)) + 1;
}
