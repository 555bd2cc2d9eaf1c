// Names are the operator's text, so they reach the page through textContent only.

const POLL_MS = 1000, TIMEOUT_MS = 4000, AWAY_MS = 4000, PICTURE_MS = 1900, BEEP_MS = 3000;
const STATES = { ok: "OK", warning: "Warning", over: "Over the limit", unknown: "Unknown" };
const $ = (selector, within = document) => within.querySelector(selector);
const number = (value) => value.toLocaleString("en");

let site = null, heard = -Infinity, heardAt = null, refusal = "", audio = null, testId = null;

function write(within, selector, text) {
  const element = $(selector, within);
  if (element.textContent !== text) element.textContent = text;
  return element;
}

function timeOf(clock) {
  return new Date(clock).toLocaleTimeString("en-GB", { timeZone: site.time_zone });
}

function ageOf(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Elements are kept from one answer to the next, so that no button goes from under a finger.
function showList(parent, template, items, keyOf, show) {
  const old = new Map([...parent.children].map((element) => [element.dataset.key, element]));
  items.forEach((item, place) => {
    const key = keyOf(item, place);
    const element = old.get(key) ?? document.importNode($(template).content.firstElementChild, true);
    old.delete(key);
    element.dataset.key = key;
    if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
    show(element, item);
  });
  old.forEach((element) => element.remove());
}

function showPlace(element, place) {
  const isIncomplete = place.missing?.length > 0;
  element.dataset.level = place.own_level ?? place.level;
  write(element, "h3", place.name);
  const state = element.dataset.level === "ok" && place.limit === null && !place.density_limit ? "" : STATES[element.dataset.level];
  write(element, ".state", isIncomplete ? (place.level === "over" ? "Over, incomplete" : "Incomplete") : state);
  const unknown = place.at_least == null ? "No count" : `At least ${number(place.at_least)}`;
  const count = write(element, ".count", place.count === null ? unknown : number(place.count));
  count.classList.toggle("words", place.count === null);
  const density = place.density_limit && `${place.peak_per_square_metre?.toFixed(1) ?? "?"} per m², limit ${place.density_limit}`;
  write(element, ".limit", [place.limit !== null && `limit ${number(place.limit)}`, density].filter(Boolean).join("; "));
  const top = Math.max(1, place.limit ?? 0, ...place.trend), y = (value) => (40 - (38 * value) / top).toFixed(1);
  const apart = 120 / Math.max(12, place.trend.length);
  const steps = place.trend.map((value, n) => {
    const pen = n && place.trend[n - 1] !== null ? "L" : "M";
    return value === null ? "" : `${pen}${120 - apart * (place.trend.length - 1 - n)} ${y(value)}h0`;
  });
  $(".trend", element).setAttribute("d", steps.join(""));
  $(".bar", element).setAttribute("d", place.limit === null ? "" : `M0 ${y(place.limit)}H120`);
}

function showCard(card, item) {
  card.dataset.level = item.level;
  showList($(".places", card), "#place", [item, ...(item.zones ?? [])], (_, place) => `${place}`, showPlace);
}

function showTotal(card, total) {
  showCard(card, total);
  write(card, ".remark", total.missing.length ? `No count from ${total.missing.join(", ")}` : "");
}

function showCamera(card, camera) {
  showCard(card, camera);
  const lines = Object.entries(camera.lines).map(
    ([name, line]) => `${name}: ${number(line.in)} in, ${number(line.out)} out today`,
  );
  write(card, ".lines", lines.join("\n"));
  const slow = `Counted ${camera.rate} times a second, of ${camera.wanted_rate}`;
  const missed = lines.length ? ": its lines may miss people" : "";
  write(card, ".remark", camera.reason ?? (camera.is_slow ? slow + missed : ""));
  const accept = $(".accept", card);
  accept.hidden = camera.status !== "moved";
  accept.onclick = () => act("accept-view", { camera: camera.name });
  showPicture(card, camera);
}

// The age is that of the picture on this page, which may be older than the server's.
async function showPicture(card, camera) {
  const now = Date.now(), taken = now - 1000 * camera.picture_age;
  const isDue = camera.picture_age !== null && taken - (card.taken ?? 0) > PICTURE_MS;
  if (isDue && !card.isLoading && !document.hidden) {
    card.isLoading = true;
    try {
      const answer = await ask(`v1/site/picture?${new URLSearchParams({ camera: camera.name })}`);
      const image = $("img", card), before = image.src;
      Object.assign(image, { src: URL.createObjectURL(await answer.blob()), hidden: false });
      image.alt = `The view of ${camera.name}`;
      URL.revokeObjectURL(before);
      card.taken = taken;
    } catch {
      // The picture that is there grows older, and says so.
    }
    card.isLoading = false;
  }
  card.staleAfter = 6 + 1 / camera.wanted_rate;
  showAge(card);
}

function showAge(card) {
  const seconds = (Date.now() - card.taken) / 1000;
  write(card, ".age", card.taken ? `${ageOf(seconds)} ago` : "No picture yet");
  card.classList.toggle("stale", seconds > card.staleAfter);
}

function showIncident(element, incident) {
  element.dataset.level = { raised: "over", warning: "warning" }[incident.event] ?? "unknown";
  element.classList.toggle("acknowledged", Boolean(incident.acknowledged));
  write(element, "time", timeOf(incident.began));
  write(element, ".text", incident.text);
  const by = incident.acknowledged_by ? ` by ${incident.acknowledged_by}` : "";
  write(element, ".seen", incident.acknowledged ? `Acknowledged${by}` : "");
  const button = $("button", element);
  button.hidden = Boolean(incident.acknowledged);
  button.onclick = () => act("acknowledge", { incident: incident.id, by: $("#by").value });
}

// A place's warning says nothing more once it is over its limit.
function standing() {
  const isSame = (a, b) => a.source === b.source && a.zone === b.zone;
  const over = site.incidents.filter((one) => one.event === "raised");
  return site.incidents.filter((one) => one.event !== "warning" || !over.some((other) => isSame(one, other)));
}

function show() {
  document.body.classList.toggle("read-only", site.read_only);
  write(document, "#site", site.name);
  write(document, "#clock", timeOf(site.clock));
  write(document, "#problems", site.problems.join("\n"));
  showList($("#incidents"), "#incident", standing(), (one) => one.id, showIncident);
  showList($("#totals"), "#card", site.totals, (one) => one.name, showTotal);
  showList($("#cameras"), "#card", site.cameras, (one) => one.name, showCamera);
  showList($("#events"), "#event", site.events, (one) => one.id, (element, event) => {
    write(element, "time", timeOf(event.clock));
    write(element, "span", event.text);
  });
  if (testId) {
    const hooks = site.webhooks.map((hook) => {
      const outcome = hook.failure ? `failed (${hook.failure})` : hook.tested === testId ? "arrived" : "sending";
      return `${hook.host}: ${outcome}`;
    });
    write(document, "#outcome", hooks.join(", ") || "The site file has no webhooks.");
  }
}

const isAway = () => Date.now() - heard > AWAY_MS;
const unacknowledged = () => (site ? standing().filter((one) => !one.acknowledged) : []);

function showConnection() {
  document.body.classList.toggle("away", isAway());
  const since = heardAt ? ` since ${timeOf(heardAt)}. Nothing here is current.` : ".";
  if (isAway() && (heardAt || refusal)) write(document, "#away", `${refusal || "No answer from the server"}${since}`);
  const mark = isAway() ? "No connection: " : unacknowledged().length ? `(${unacknowledged().length}) ` : "";
  document.title = mark + (site?.name ?? "crowdzoo");
  document.querySelectorAll("#cameras article").forEach(showAge);
}

async function ask(path, options = {}) {
  const answer = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!answer.ok) throw Object.assign(new Error(`the server answered ${answer.status}`), { status: answer.status });
  return answer;
}

async function act(action, body = {}) {
  const headers = { "Content-Type": "application/json" };
  try {
    return await ask(`v1/site/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  } catch (error) {
    testId = null;
    write(document, "#outcome", `That did not work: ${error.message}.`).scrollIntoView({ block: "nearest" });
  }
}

async function poll() {
  try {
    site = await (await ask("v1/site")).json();
    show();
    [heard, heardAt, refusal] = [Date.now(), site.clock, ""];
  } catch (error) {
    refusal = error.status === 401 ? "The server wants its token again. No counts" : "No answer from the server";
  }
  showConnection();
  setTimeout(poll, POLL_MS);
}

function beep(pitch, times) {
  for (let n = 0; audio && n < times; n++) {
    const tone = new OscillatorNode(audio, { type: "triangle", frequency: pitch });
    tone.connect(new GainNode(audio, { gain: 0.5 })).connect(audio.destination);
    tone.start(audio.currentTime + 0.25 * n);
    tone.stop(audio.currentTime + 0.25 * n + 0.15);
  }
}

function sound() {
  if (isAway()) beep(330, 2);
  else if (unacknowledged().some((one) => one.event === "raised")) beep(990, 3);
  else if (unacknowledged().length) beep(660, 1);
}

// A browser allows sound only after a click.
$("#sound").onclick = ({ target }) => {
  audio?.close();
  audio = audio ? null : new AudioContext();
  target.textContent = audio ? "Sound is on" : "Sound is off";
  target.ariaPressed = String(Boolean(audio));
  beep(660, 1);
};
$("#test").onclick = async () => {
  testId = (await (await act("test"))?.json())?.id;
  if (testId) beep(990, 3);
};
setInterval(showConnection, POLL_MS);
setInterval(sound, BEEP_MS);
poll();
