// Calls to the server. A failure is an Error whose message is meant for the visitor.

import { make } from "./dom.js";

const SILENT = "The server is not answering.";

async function post(route, options) {
  const response = await fetch(`gradio_api/${route}`, { method: "POST", ...options }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok && body) return body;
  if (body?.detail === "busy") throw new Error("The server is busy. Try again in a minute.");
  if (typeof body?.detail === "string") throw new Error(`${body.detail}.`);
  throw new Error(response?.status === 500 ? "The server failed at this. Its log says why." : SILENT);
}

export async function call(name, values = {}, options = {}) {
  const body = JSON.stringify({ data: [name, values] });
  const headers = { "Content-Type": "application/json" };
  const [answer] = (await post("run/predict", { body, headers, ...options })).data;
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export async function upload(file, signal) {
  const body = new FormData();
  body.append("files", file);
  const [path] = await post("upload", { body, signal });
  return { path };
}

export const linkTo = ({ name, url }) => make("a", { href: url, download: name }, name);

export const download = async (name, values) => linkTo(await call(name, values)).click();

/** Each `next()` aborts the signal that the last one gave: only the newest work may touch the page. */
export class Newest {
  #controller = new AbortController();

  get signal() {
    return this.#controller.signal;
  }

  next() {
    this.#controller.abort();
    this.#controller = new AbortController();
    return this.signal;
  }
}
