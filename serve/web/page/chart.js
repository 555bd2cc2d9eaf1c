// Counts over time. A missing count is a gap in its line, never a zero.

import { draw, make } from "./dom.js";

const COLOURS = ["#f43f5e", "#0284c7", "#16a34a", "#a855f7", "#d97706", "#0d9488", "#71717a"];
const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [200, 44, 16, 10, 24];

/** The least of 1, 2, 5, 10 and so on that cuts `span` into at most `parts`. */
function stepFor(span, parts) {
  const power = 10 ** Math.floor(Math.log10(span / parts));
  return [1, 2, 5, 10].map((times) => times * power).find((step) => span / step <= parts);
}

function ticks(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => Number(((first + n) * step).toFixed(3)));
}

/** Each of `series` is {name, points: [[seconds, count or null]]}. */
export function showChart(element, series) {
  element.hidden = !series.length;
  if (!series.length) return element.replaceChildren();
  const all = series.flatMap(({ points }) => points);
  const start = all.reduce((least, [time]) => Math.min(least, time), Infinity);
  const end = all.reduce((most, [time]) => Math.max(most, time), start + 1);
  const top = 1.1 * all.reduce((most, [, count]) => Math.max(most, count ?? 0), 4);
  const width = Math.max(300, element.clientWidth || 800);
  const x = (time) => LEFT + ((width - LEFT - RIGHT) * (time - start)) / (end - start);
  const y = (count) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * count) / top;
  const step = ([time, count], place, points) =>
    count == null ? "" : `${points[place - 1]?.[1] == null ? "M" : "L"}${x(time)} ${y(count)}h0`;
  const colour = (place) => COLOURS[place % COLOURS.length];
  element.replaceChildren(
    draw(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "People over time" },
      ...ticks(0, top, stepFor(top, 5)).flatMap((count) => [
        draw("line", { x1: LEFT, x2: width - RIGHT, y1: y(count), y2: y(count) }),
        draw("text", { x: LEFT - 6, y: y(count) + 4, "text-anchor": "end" }, count.toLocaleString("en")),
      ]),
      ...ticks(start, end, stepFor(end - start, width / 80)).map((time) =>
        draw("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" }, `${time} s`),
      ),
      ...series.map(({ points }, place) => draw("path", { d: points.map(step).join(""), stroke: colour(place) })),
    ),
    make("div", { class: "legend" }, ...series.map(({ name }, place) => make("span", { style: `--line: ${colour(place)}` }, name))),
  );
}
