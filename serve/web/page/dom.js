// Elements are built from text nodes, never from HTML, so that no name can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const draw = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (text, onclick, attributes = {}) => make("button", { type: "button", onclick, ...attributes }, text);

/** A tab's elements, by their `data-part`. */
export const partsOf = (root) =>
  Object.fromEntries([...root.querySelectorAll("[data-part]")].map((element) => [element.dataset.part, element]));

export function showCards(element, cards) {
  const card = ({ figure, caption, notes = [], alert }) =>
    make(
      "div",
      { class: alert ? "figure alert" : "figure" },
      make("b", {}, figure),
      make("span", {}, caption),
      ...notes.map((note) => make("small", {}, note)),
    );
  element.replaceChildren(...cards.map(card));
}

/** As tall as the cards were, so that the form below them stays under the pointer. */
export const showWork = (element, caption) =>
  element.replaceChildren(make("div", { class: "working", style: `--was: ${element.offsetHeight}px` }, caption));

/** A handler whose failure stays in `element` until the next try. */
export const reporting = (element, work) => async (event) => {
  element.textContent = "";
  try {
    await work(event);
  } catch (error) {
    element.textContent = error.message;
  }
};

/** From the button, or dropped on the tab. Any type is taken: the server goes by the content. */
export function onFile(root, { choose, file }, take) {
  choose.onclick = () => file.click();
  file.onchange = () => {
    const [chosen] = file.files;
    file.value = "";
    if (chosen) take(chosen);
  };
  root.ondragover = (event) => event.preventDefault();
  root.ondrop = (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
  };
}

/** Opens a stored frame in the Photo tab. */
export function correctFrame(upload) {
  document.dispatchEvent(new CustomEvent("crowdzoo-frame", { detail: upload }));
  document.querySelector("[role=tab]").click();
}
