// The Video tab. Results are shown only while the video, the zones and the choices are those that made them.

import { showChart } from "./chart.js";
import { followChoices } from "./choices.js";
import { correctFrame, make, onFile, partsOf, reporting, showCards, showWork } from "./dom.js";
import { Editor } from "./editor.js";
import { call, linkTo, Newest, upload } from "./server.js";

export function start(root, { model }) {
  const parts = partsOf(root);
  const [opening, seeking, counting] = [new Newest(), new Newest(), new Newest()];
  const choices = followChoices(model, showResults);
  const editor = new Editor(parts, { onChange: showResults, hint: "Draw any zones, masks and lines, then count the video." });
  let video = null;
  let results = null;
  let job = null;

  const settings = () => ({ ...choices(), zones: editor.zones });
  const still = () => ({ upload: video.upload, still: parts.still.valueAsNumber });
  const showFrame = (frame) => editor.show(frame, { captions: [`${video.name}, at ${frame.time.toFixed(1)} s`] });

  function showResults() {
    const fitting = results?.madeWith === JSON.stringify(settings()) ? results : null;
    const isOutdated = Boolean(results && !fitting);
    // Their room is kept, or the picture would jump from under the corner that is being dragged.
    for (const part of [parts.results, parts.counts]) part.style.minHeight = isOutdated ? `${part.offsetHeight}px` : "";
    parts.outdated.hidden = !isOutdated;
    showCards(parts.counts, fitting?.cards ?? []);
    parts.fault.textContent = fitting?.fault ? `Only a part could be counted. ${fitting.fault}.` : "";
    showChart(parts.chart, fitting?.series ?? []);
    parts.videos.replaceChildren(...(fitting?.videos ?? []).map(player));
  }

  function stop() {
    if (job) call("video.stop", { job }, { keepalive: true }).catch(() => {});
    [job, parts.stop.disabled, parts.running.hidden] = [null, true, true];
    return counting.next();
  }

  function clear() {
    [results, parts.problem.textContent] = [null, ""];
    showResults();
    return stop();
  }

  async function open(file) {
    const signal = opening.next();
    seeking.next();
    clear();
    editor.reset();
    [parts.empty.hidden, parts.frames.hidden, parts.count.disabled] = [true, true, false];
    showWork(parts.counts, `Reading ${file.name}…`);
    const own = (video = {});
    own.ready = (async () => {
      own.upload = await upload(file, signal);
      const first = await call("video.open", { upload: own.upload }, { signal });
      signal.throwIfAborted();
      own.name = first.name;
      Object.assign(parts.still, { max: first.stills - 1, value: 0 });
      parts.frames.hidden = false;
      showFrame(first);
      showResults();
    })();
    await own.ready.catch((error) => {
      if (signal.aborted) return;
      clear();
      [parts.empty.hidden, parts.count.disabled, parts.problem.textContent] = [false, true, error.message];
    });
  }

  /** Pressed during the upload, it waits for that. */
  async function count() {
    const signal = clear();
    [parts.stop.disabled, parts.running.hidden, parts.progress.value] = [false, false, 0];
    parts.doing.textContent = "Starting…";
    try {
      await video.ready;
      signal.throwIfAborted();
      const chosen = settings();
      const started = await call("video.start", { upload: video.upload, ...chosen });
      if (signal.aborted) return await call("video.stop", started);
      job = started.job;
      let answer;
      while ("progress" in (answer = await call("video.step", started, { signal }))) {
        signal.throwIfAborted();
        parts.progress.value = answer.progress;
        parts.doing.textContent = `Counting ${video.name} with ${answer.model}: ${Math.round(100 * answer.progress)}%`;
      }
      signal.throwIfAborted();
      results = { ...answer, madeWith: JSON.stringify(chosen) };
      showResults();
    } catch (error) {
      if (signal.aborted) return;
      parts.problem.textContent = error.message;
    }
    stop();
  }

  onFile(root, parts, open);
  parts.count.onclick = count;
  parts.stop.onclick = () => {
    stop();
    parts.counts.replaceChildren(make("p", { class: "note" }, "Stopped, with no count."));
  };
  parts.still.onchange = async () => {
    const signal = seeking.next();
    try {
      const frame = await call("video.preview", still(), { signal });
      if (!signal.aborted) showFrame(frame);
    } catch (error) {
      if (!signal.aborted) parts.problem.textContent = error.message;
    }
  };
  parts.correct.onclick = reporting(parts.problem, async () => correctFrame(await call("video.save_still", still())));
  addEventListener("pagehide", stop);
  parts.tab.inert = false;
}

function player({ model, files }) {
  return make(
    "figure",
    {},
    make("figcaption", {}, `By ${model}`),
    make("video", { src: files[0].url, controls: "", playsinline: "" }),
    make("div", { class: "links" }, ...files.map(linkTo)),
  );
}
