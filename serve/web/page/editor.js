// A tab's pictures, and the zones, masks, lines and corrections that a visitor makes on them.

import { button, make, reporting } from "./dom.js";
import { call, download } from "./server.js";
import { shapeRow, showProblems } from "./shape_list.js";
import { fromZoneFile, newShape, placeFor, problemOf, toZoneFile } from "./shapes.js";
import { Stage } from "./stage.js";

const MOST_SHAPES = 40;
const MOST_CORNERS = 60;
const MOST_ZOOM = 8;
const MOST_FILE_BYTES = 100_000;
const HINTS = {
  zone: "Click the zone's corners, then Done. Drag a corner to move it.",
  mask: "Click the corners of a place where nobody is to be counted, then Done.",
  line: "Click the line's two ends. Its arrow shows which way is in.",
};

export class Editor {
  /** All that Undo restores. */
  state = { shapes: [], corrections: {} };
  /** The camera that a saved zone file is for. */
  source;
  stages = [new Stage(this, 0), new Stage(this, 1)];
  #earlier = [];
  #gesture = null;
  #drawing = null;
  #zoom = 1;
  #shown = { views: [], fixed: [] };
  #parts;
  #options;
  #hint = make("p", { class: "note hint" });
  #list = make("div", { class: "shapes" });
  #undo = button("Undo", () => this.#goBack());
  #done = button("Done", () => this.#draw(null), { class: "primary" });
  #save;

  /** `onClick` gets the clicks that draw nothing, and `hint` says what they do. */
  constructor(parts, options) {
    [this.#parts, this.#options] = [parts, options];
    const adders = Object.keys(HINTS).map((kind) => button(`Add a ${kind}`, () => this.#add(kind)));
    const zoomers = [
      button("−", () => this.#setZoom(this.#zoom / 2), { "aria-label": "Zoom out" }),
      button("+", () => this.#setZoom(this.#zoom * 2), { "aria-label": "Zoom in" }),
    ];
    parts.tools.append(make("div", { class: "buttons" }, ...adders, this.#undo, this.#done, ...zoomers), this.#hint);
    parts.stages.append(...this.stages.map((stage) => stage.element));
    const problem = make("p", { class: "problem", role: "alert" });
    const file = make("input", { type: "file", hidden: "", onchange: reporting(problem, () => this.#open(file)) });
    this.#save = button("Download the zone file", reporting(problem, () => this.#download()));
    const files = make("div", { class: "buttons" }, this.#save, button("Open a zone file", () => file.click()), file);
    parts.zones.append(this.#list, files, problem);
    this.#showForm();
    this.show(null);
  }

  get zones() {
    return toZoneFile(this.state.shapes);
  }

  /** One stage for each caption. */
  show(picture, { captions = [""], views = [], fixed = [] } = {}) {
    this.#shown = { views, fixed };
    this.#parts.tools.hidden = this.#parts.stages.hidden = !picture;
    this.#parts.zones.hidden = !picture && !this.#options.keepsForm;
    this.stages.forEach((stage, place) => {
      stage.element.hidden = !picture || place >= captions.length;
      if (!stage.element.hidden) stage.show(picture, views[place], captions[place]);
    });
    this.#showShapes();
  }

  /** For another picture. Undo brings the last one's shapes back, but not its corrections. */
  reset(shapes = []) {
    const last = this.state.shapes;
    this.#earlier = last.length && !this.#options.keepsForm ? [{ shapes: last, corrections: {} }] : [];
    [this.state, this.#drawing, this.#gesture] = [{ shapes, corrections: {} }, null, null];
    this.#setZoom(1);
    this.#showForm();
    this.show(null);
  }

  /** Changes with the same `gesture`, such as the letters of a name, are undone together. */
  change(apply, gesture = null) {
    if (!gesture || gesture !== this.#gesture) this.#earlier.push(structuredClone(this.state));
    this.#gesture = gesture;
    apply(this.state);
    this.#changed();
  }

  click(place, shares, reach) {
    if (!this.#drawing) return this.#options.onClick?.(place, shares, reach);
    const { shape, isNew } = this.#drawing;
    const { corners } = shape;
    if (corners.length >= (shape.kind === "line" ? 2 : MOST_CORNERS)) return;
    this.change(() => corners.splice(isNew ? corners.length : placeFor(corners, shares), 0, shares));
    if (shape.kind === "line" && corners.length === 2) this.#draw(null);
  }

  moveCorner({ shape, place }, shares) {
    this.change(() => (shape.corners[place] = shares), "move");
  }

  endMove() {
    this.#gesture = null;
  }

  removeCorner({ shape, place }) {
    this.change(() => shape.corners.splice(place, 1));
    if (shape.kind === "line") this.extend(shape);
  }

  type(shape, key, text) {
    this.change(() => (shape[key] = text), `${key} ${this.state.shapes.indexOf(shape)}`);
  }

  extend(shape) {
    this.#draw({ shape, isNew: shape.corners.length < 3 });
  }

  remove(shape) {
    this.#drawing = null;
    this.change((state) => (state.shapes = state.shapes.filter((other) => other !== shape)));
  }

  #add(kind) {
    if (this.state.shapes.length >= MOST_SHAPES) return;
    const shape = newShape(kind, this.state.shapes);
    this.#drawing = { shape, isNew: true };
    this.change((state) => state.shapes.push(shape));
  }

  #goBack() {
    const place = this.state.shapes.indexOf(this.#drawing?.shape);
    [this.state, this.#gesture] = [this.#earlier.pop(), null];
    const shape = this.state.shapes[place] ?? this.state.shapes.find((one) => one.kind === "line" && one.corners.length < 2);
    this.#drawing = shape ? { isNew: true, ...this.#drawing, shape } : null;
    this.#changed();
  }

  #draw(drawing) {
    this.#drawing = drawing;
    this.#showForm();
  }

  #changed() {
    this.#showForm();
    this.#options.onChange();
    this.#showShapes();
  }

  #showForm() {
    const { shapes } = this.state;
    const rows = [...this.#list.children];
    if (rows.length !== shapes.length || rows.some((row, place) => row.shape !== shapes[place])) {
      this.#list.replaceChildren(...shapes.map((shape) => Object.assign(shapeRow(shape, this), { shape })));
    }
    showProblems(this.#list, shapes);
    this.#undo.disabled = !this.#earlier.length;
    this.#done.disabled = !this.#drawing;
    this.#save.disabled = !shapes.length;
    this.#hint.textContent = HINTS[this.#drawing?.shape.kind] ?? this.#options.hint;
    this.#parts.stages.classList.toggle("clickable", Boolean(this.#drawing || this.#options.onClick));
  }

  #showShapes() {
    const { views, fixed } = this.#shown;
    this.stages.forEach((stage, place) =>
      stage.showShapes(this.state.shapes, new Map(Object.entries(views[place]?.zones ?? {})), fixed),
    );
  }

  #setZoom(times) {
    this.#zoom = Math.min(MOST_ZOOM, Math.max(1, times));
    for (const stage of this.stages) stage.zoom(this.#zoom);
  }

  async #download() {
    const { shapes } = this.state;
    const unusable = shapes.find((shape) => problemOf(shape, shapes));
    if (unusable) throw new Error(`Finish or remove “${unusable.name}” first.`);
    await download("zones.save", { zones: toZoneFile(shapes, (shape) => this.source ?? shape.source) });
  }

  async #open(input) {
    const [file] = input.files;
    input.value = "";
    if (!file) return;
    if (!file.size || file.size > MOST_FILE_BYTES) throw new Error(`${file.name} is empty, or over this page's limit of 100 kB.`);
    const content = (await file.bytes()).reduce((text, byte) => text + String.fromCharCode(byte), "");
    const { text } = await call("zones.open", { content: btoa(content), source: this.source ?? null });
    this.#drawing = null;
    this.change((state) => (state.shapes = fromZoneFile(text)));
  }
}
