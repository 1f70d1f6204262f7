// Keeps a page as the server would render it now, and fetches what a fold holds when it is opened.

import { morphChildren, parse } from "./morph.js";
import { request } from "./session.js";
import { showTimes } from "./times.js";

const RETRY_MILLIS = 2000;

let following = new AbortController();
let retry = 0;

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  document.getElementById("offline")?.toggleAttribute("hidden", !isOffline);
}

/** Starts over, which gets the present state at once. A hidden tab lets go: browsers allow only six connections. */
export function follow() {
  const page = document.querySelector("#page[data-live]");
  following.abort();
  clearTimeout(retry);
  if (!page || document.hidden) return;
  following = new AbortController();
  const { signal } = following;
  const again = () => {
    if (signal.aborted) return;
    retry = setTimeout(() => {
      showOffline(true);
      follow();
    }, RETRY_MILLIS);
  };
  listen(page, signal).then(again, again);
}

/**
 * Reads the page's server-sent events by hand, since an `EventSource` cannot send the session's key.
 * @param {Element} page
 * @param {AbortSignal} signal
 */
async function listen(page, signal) {
  const response = await request(location.href, { accept: "text/event-stream", signal });
  if (!response.ok || !response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    if (lines.includes("event: gone")) return location.reload();
    const latest = lines.findLast((line) => line.startsWith("data:"));
    if (!latest) continue;
    showOffline(false);
    morphChildren(page, parse(JSON.parse(latest.slice("data:".length))));
    showTimes();
    loadOpenFolds();
  }
}

export function loadOpenFolds() {
  for (const content of document.querySelectorAll("details[open][data-load] > [data-keep]:not([data-loaded])")) {
    content.setAttribute("data-loaded", "");
    load(content, content.parentElement?.dataset.load ?? "");
  }
}

/**
 * @param {Element} content
 * @param {string} address
 */
async function load(content, address) {
  try {
    const response = await request(address);
    const text = await response.text();
    content.replaceChildren(response.ok ? parse(text) : text);
    content.toggleAttribute("data-loaded", response.ok);
  } catch {
    content.replaceChildren("The server cannot be reached.");
    content.removeAttribute("data-loaded");
  }
}
