// What Gradio's controls are set to.

const listeners = [];
let chosen = null;

export function choose(model, other, style) {
  chosen = { models: other === "None" || other === model ? [model] : [model, other], style };
  for (const listener of listeners) listener();
}

/** Gives a function that tells the present choices. `model` is the one selected at the start. */
export function followChoices(model, listener) {
  listeners.push(listener);
  return () => chosen ?? { models: [model], style: "points" };
}
