// The editor's form: a row for each shape, with its name and numbers.

import { button, make } from "./dom.js";
import { NUMBERS, problemOf } from "./shapes.js";

export function shapeRow(shape, editor) {
  const field = (key, label, attributes) =>
    make(
      "label",
      { class: key },
      label,
      make("input", { value: shape[key] ?? "", oninput: ({ target }) => editor.type(shape, key, target.value), ...attributes }),
    );
  const numbers = shape.kind === "zone" ? Object.entries(NUMBERS) : [];
  return make(
    "div",
    { class: `shape ${shape.kind}` },
    field("name", `Name of the ${shape.kind}`, { maxlength: 60 }),
    ...numbers.map(([key, { label }]) => field(key, label, { inputmode: key === "limit" ? "numeric" : "decimal" })),
    make(
      "div",
      { class: "buttons" },
      shape.kind === "line"
        ? button("Swap in and out", () => editor.change(() => shape.corners.reverse()))
        : button("Add corners", () => editor.extend(shape)),
      button("Remove", () => editor.remove(shape)),
    ),
    make("p", { class: "note", role: "status" }),
  );
}

/** Without building the rows again, which would take the caret from a visitor who is typing. */
export function showProblems(list, shapes) {
  shapes.forEach((shape, place) => {
    const problem = problemOf(shape, shapes);
    const note = list.children[place].lastChild;
    note.textContent = problem ? `Not in use. ${problem}` : shape.corners.length ? "" : "With no corners, it is the whole picture.";
    note.classList.toggle("problem", Boolean(problem));
  });
}
