// The Live tab. A count is shown only while new ones keep coming.

import { showChart } from "./chart.js";
import { followChoices } from "./choices.js";
import { correctFrame, make, partsOf, reporting, showCards, showWork } from "./dom.js";
import { Editor } from "./editor.js";
import { call, download, Newest } from "./server.js";
import { Webcam } from "./webcam.js";

const [WEBCAM_MS, CAMERA_MS, STALE_MS, GIVE_UP_MS] = [250, 400, 5000, 40_000];
const CHARTED_SECONDS = 120;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function start(root, { model, cameras }) {
  const parts = partsOf(root);
  const visitor = crypto.getRandomValues(new Uint32Array(6)).join("").padEnd(16, "0");
  const watching = new Newest();
  const choices = followChoices(model, changed);
  const editor = new Editor(parts, { onChange: changed, keepsForm: true, hint: "What you draw here is for this page only." });
  const sources = [undefined, ...cameras].map((camera) => ({ camera, shapes: [], samples: [] }));
  const began = performance.now();
  let source = sources[0];
  let shown = null;
  let changes = 0;

  const settings = () => ({ visitor, ...choices(), zones: editor.zones });

  function show(answer) {
    shown = answer;
    const captions = choices().models.map((name) => `${source.camera ?? "Your webcam"}, by ${name}`);
    editor.show(answer.picture, { ...answer, captions });
    showCards(parts.counts, answer.cards);
    parts.correct.disabled = !answer.picture;
  }

  /** The operator's zones stay: they do not depend on what the visitor chooses. */
  function changed() {
    changes += 1;
    if (shown?.picture) show({ ...shown, views: [], cards: shown.cards.filter((card) => card.fixed) });
  }

  function chart(counts) {
    const now = (performance.now() - began) / 1000;
    source.samples = [...source.samples.filter(([time]) => time > now - CHARTED_SECONDS), [now, counts]];
    const names = Object.keys(source.samples.findLast(([, known]) => Object.keys(known).length)?.[1] ?? {});
    showChart(parts.chart, names.map((name) => ({ name, points: source.samples.map(([time, known]) => [time, known[name]]) })));
  }

  function noCount(caption, alert = true) {
    show({ cards: [{ figure: "No count", caption, alert }] });
    chart({});
  }

  function stop(caption, alert) {
    watching.next();
    [parts.start.disabled, parts.stop.disabled] = [false, true];
    noCount(caption, alert);
  }

  /** `ask` makes one call. Its first argument says that the page needs a whole answer. */
  async function follow(signal, apart, ask) {
    let answered = -1;
    while (!signal.aborted) {
      const [due, sent] = [pause(apart), changes];
      const late = setTimeout(() => signal.aborted || noCount("The server is not answering."), STALE_MS);
      const either = AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)]);
      const answer = await ask(sent !== answered || !shown?.charted, { signal: either }).catch((error) => error);
      clearTimeout(late);
      if (signal.aborted) return;
      if (answer instanceof Error) noCount(answer.message);
      else if (sent === changes && !answer.unchanged) {
        answered = sent;
        show(answer);
        chart(answer.charted);
        parts.log.disabled = false;
      }
      await due;
    }
  }

  async function watch() {
    const signal = watching.next();
    [parts.start.disabled, parts.stop.disabled, parts.empty.hidden] = [true, false, true];
    show({ cards: [] });
    chart({});
    showWork(parts.counts, "Starting…");
    if (source.camera !== undefined) {
      return follow(signal, CAMERA_MS, (fresh, options) => call("live.camera", { ...settings(), name: source.camera, fresh }, options));
    }
    const webcam = new Webcam();
    try {
      await webcam.open(signal, () => stop("The webcam has stopped."));
    } catch (error) {
      return signal.aborted || stop(error.message);
    }
    return follow(signal, WEBCAM_MS, (_, options) => call("live.webcam", { ...settings(), jpeg: webcam.jpeg() }, options));
  }

  function switchTo(next) {
    source.shapes = editor.state.shapes;
    chart({});
    source = next;
    editor.source = next.camera;
    editor.reset(next.shapes);
    if (next.camera === undefined) stop("Press Start to count your webcam.", false);
    else watch();
  }

  const choice = (one) =>
    make("label", {}, make("input", { type: "radio", name: "source", checked: one === source && "", onchange: () => switchTo(one) }), one.camera ?? "My webcam");
  if (cameras.length) parts.sources.append(...sources.map(choice));
  parts.start.onclick = watch;
  parts.stop.onclick = () => stop("Stopped.", false);
  parts.log.onclick = reporting(parts.problem, () => download("live.save_log", { visitor }));
  parts.correct.onclick = reporting(parts.problem, async () => correctFrame(await call("live.save_still", { visitor })));
  parts.tab.inert = false;
}
