// One picture with its points and shapes on top. It reports clicks and drags, and changes nothing itself.

import { draw, make } from "./dom.js";
import { tidied } from "./shapes.js";

const NUDGES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NUDGE = 0.005;
const share = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1e4) / 1e4;
const at = ([x, y]) => `left: ${100 * x}%; top: ${100 * y}%;`;

export class Stage {
  #editor;
  #image = make("img", { alt: "The picture that is counted", draggable: "false" });
  #dots = draw("svg", { class: "dots" });
  #outlines = draw("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  #labels = make("div", { class: "labels" });
  #handles = make("div");
  #sheet = make("div", { class: "sheet" }, this.#image, this.#dots, this.#outlines, this.#labels, this.#handles);
  #window = make("div", { class: "window" }, this.#sheet);
  #caption = make("figcaption");
  #aspect = 1;
  #dragged = null;
  footer = make("div", { class: "buttons" });
  element = make("figure", { class: "stage" }, this.#caption, this.#window, this.footer);

  constructor(editor, place) {
    this.#editor = editor;
    this.#sheet.onpointerdown = ({ target, pointerId }) => {
      this.#dragged = target.corner ?? null;
      if (this.#dragged) this.#sheet.setPointerCapture(pointerId);
    };
    this.#sheet.onpointermove = (event) => {
      if (!this.#dragged || !this.#sheet.hasPointerCapture(event.pointerId)) return;
      editor.moveCorner(this.#dragged, this.#sharesOf(event));
    };
    this.#sheet.onlostpointercapture = () => editor.endMove();
    this.#sheet.onclick = (event) => {
      if (this.#dragged) return;
      const dot = parseFloat(getComputedStyle(this.#sheet).fontSize);
      const reach = (dot / 2 + (event.pointerType === "touch" ? 8 : 3)) / this.#sheet.clientWidth;
      editor.click(place, this.#sharesOf(event), reach);
    };
  }

  /** `view` is what a model found, or is missing while that is not known. */
  show(picture, view, caption) {
    const url = view?.heat ?? picture.url;
    if (this.#image.getAttribute("src") !== url) this.#image.src = url;
    this.#aspect = picture.width / picture.height;
    this.#caption.textContent = caption;
    const points = view && !view.heat ? view.points : [];
    const d = points.map(([x, y]) => `M${x} ${y}h0`).join("");
    this.#dots.setAttribute("viewBox", `0 0 ${picture.width} ${picture.height}`);
    this.#dots.replaceChildren(draw("path", { d, class: "rim" }), draw("path", { d }));
    this.element.style.setProperty("--aspect", this.#aspect);
    this.element.style.setProperty("--crowd", Math.sqrt(points.length + 1));
  }

  /** `counts` has each zone's count and alert. `fixed` shapes bring their own, and cannot be edited. */
  showShapes(shapes, counts, fixed) {
    const all = [
      ...fixed,
      ...shapes.map((shape) => ({ ...shape, ...(shape.kind === "zone" && counts.get(tidied(shape.name))) })),
    ].filter((shape) => shape.corners.length);
    const look = ({ kind, alert }) => (alert ? `${kind} alert` : kind);
    this.#outlines.replaceChildren(
      ...all.flatMap((shape) => ["rim", look(shape)].map((name) => draw("polygon", { points: shape.corners.join(" "), class: name }))),
    );
    this.#labels.replaceChildren(...all.flatMap((shape) => this.#labelsOf(shape, look(shape))));
    this.#showHandles(shapes);
  }

  zoom(times) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight, scrollWidth } = this.#window;
    this.element.style.setProperty("--zoom", times);
    const grown = this.#window.scrollWidth / scrollWidth;
    this.#window.scrollTo(
      (scrollLeft + clientWidth / 2) * grown - clientWidth / 2,
      (scrollTop + clientHeight / 2) * grown - clientHeight / 2,
    );
  }

  #labelsOf({ kind, name, corners, count }, look) {
    const [x, y] = corners.reduce((best, corner) => (corner[0] + corner[1] < best[0] + best[1] ? corner : best));
    const style = `${at([x, y])} translate: ${x > 0.8 ? "-100%" : "8px"} ${y > 0.9 ? "-130%" : "8px"};`;
    const label = make("span", { class: `tag ${look}`, style }, count == null ? name : `${name}: ${count}`);
    if (kind !== "line" || corners.length < 2) return [label];
    const [[x0, y0], [x1, y1]] = corners;
    const turn = Math.atan2(y1 - y0, (x1 - x0) * this.#aspect) + Math.PI / 2;
    const arrow = make("i", { style: `rotate: ${turn}rad` }, "→");
    return [label, make("span", { class: "tag line way", style: at([(x0 + x1) / 2, (y0 + y1) / 2]) }, "in ", arrow)];
  }

  /** The elements are kept, so that one keeps the focus while the arrow keys move it. */
  #showHandles(shapes) {
    const corners = shapes.flatMap((shape) => shape.corners.map((_, place) => ({ shape, place })));
    while (this.#handles.children.length > corners.length) this.#handles.lastChild.remove();
    corners.forEach((corner, number) => {
      const handle = this.#handles.children[number] ?? this.#handles.appendChild(make("span", { tabindex: 0, role: "button" }));
      const shares = corner.shape.corners[corner.place];
      Object.assign(handle, { corner, className: `corner ${corner.shape.kind}`, style: at(shares) });
      handle.ariaLabel = `Corner ${corner.place + 1} of ${corner.shape.name}`;
      handle.onkeydown = (event) => {
        if (event.key in NUDGES) {
          this.#editor.moveCorner(corner, shares.map((value, axis) => share(value + NUDGE * NUDGES[event.key][axis])));
          this.#editor.endMove();
        } else if (event.key === "Delete" || event.key === "Backspace") this.#editor.removeCorner(corner);
        else return;
        event.preventDefault();
      };
    });
  }

  #sharesOf({ clientX, clientY }) {
    const box = this.#sheet.getBoundingClientRect();
    return [share((clientX - box.left) / box.width), share((clientY - box.top) / box.height)];
  }
}
