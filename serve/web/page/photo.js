// The Photo tab. Any change takes the figures down at once, and they return with the answer to that change.

import { followChoices } from "./choices.js";
import { button, onFile, partsOf, reporting, showCards, showWork } from "./dom.js";
import { Editor } from "./editor.js";
import { call, download, Newest, upload } from "./server.js";

const DOWNLOADS = { picture: "Marked picture", csv: "CSV", json: "JSON", labels: "Labels for training" };
const HINT = "Click a head that was missed to add it, or a wrong point to remove it.";

export function start(root, { model }) {
  const parts = partsOf(root);
  const opening = new Newest();
  const choices = followChoices(model, () => {
    if (photo) photo.views = [];
    count();
  });
  const editor = new Editor(parts, { onChange: count, onClick: correct, hint: HINT });
  let photo = null;

  const request = () => ({
    upload: photo.upload,
    style: choices().style,
    zones: editor.zones,
    corrections: editor.state.corrections,
  });

  function show() {
    const captions = choices().models.map((name) => `${photo.picture.name}, by ${name}`);
    editor.show(photo.picture, { captions, views: photo.views });
  }

  function fail(error) {
    showCards(parts.counts, []);
    parts.problem.textContent = error.message;
  }

  async function open(name, store) {
    const signal = opening.next();
    photo = null;
    editor.reset();
    [parts.empty.hidden, parts.problem.textContent] = [true, ""];
    showWork(parts.counts, `Reading ${name}…`);
    try {
      const stored = await store(signal);
      const picture = await call("photo.open", { upload: stored }, { signal });
      if (signal.aborted) return;
      photo = { upload: stored, picture, views: [], changes: 0, isCounting: false };
      count();
    } catch (error) {
      if (signal.aborted) return;
      parts.empty.hidden = false;
      fail(error);
    }
  }

  /** One request at a time for a photo. Changes made meanwhile are sent together. */
  async function count() {
    const own = photo;
    if (!own) return;
    own.changes += 1;
    own.views = own.views.map((view) => ({ ...view, zones: {} }));
    parts.problem.textContent = "";
    showWork(parts.counts, "Counting…");
    show();
    if (own.isCounting) return;
    own.isCounting = true;
    let sent, answer;
    while (own === photo && sent !== own.changes) {
      sent = own.changes;
      answer = await call("photo.count", { ...request(), models: choices().models }).catch((error) => error);
    }
    own.isCounting = false;
    if (own !== photo) return;
    own.views = answer.views ?? [];
    if (answer instanceof Error) fail(answer);
    else showCards(parts.counts, answer.cards);
    show();
  }

  function correct(place, shares, reach) {
    const view = photo.views[place];
    if (!view) return;
    if (view.heat) {
      parts.problem.textContent = "Choose the Points view to correct points.";
      return;
    }
    const { width, height } = photo.picture;
    const click = [shares[0] * width, shares[1] * height];
    const far = ([x, y]) => Math.hypot(x - click[0], y - click[1]);
    const [hit] = view.points.filter((point) => far(point) <= reach * width).sort((a, b) => far(a) - far(b));
    editor.change(({ corrections }) => {
      const own = (corrections[choices().models[place]] ??= { added: [], removed: [] });
      const added = hit ? own.added.findIndex(([x, y]) => Math.hypot(x - hit[0], y - hit[1]) < 0.05) : -1;
      if (!hit) own.added.push(click);
      else if (added < 0) own.removed.push(hit);
      else own.added.splice(added, 1);
      view.points = hit ? view.points.filter((point) => point !== hit) : [...view.points, click];
    });
  }

  editor.stages.forEach((stage, place) => {
    const save = (kind) => download("photo.download", { ...request(), kind, model: choices().models[place] });
    const buttons = Object.entries(DOWNLOADS).map(([kind, text]) => button(text, reporting(parts.problem, () => save(kind))));
    stage.footer.append("Download", ...buttons);
  });
  const take = (file) => open(file.name, (signal) => upload(file, signal));
  onFile(root, parts, take);
  parts.example.onclick = () => open("the example", (signal) => call("photo.example", {}, { signal }));
  document.addEventListener("crowdzoo-frame", ({ detail }) => open("the frame", () => detail));
  document.addEventListener("paste", ({ clipboardData: { files } }) => {
    if (files.length && root.checkVisibility()) take(files[0]);
  });
  parts.tab.inert = false;
}
