// The half of a session's secret that no other port of this host is sent, or can read.

const KEY = "muster-key";

/**
 * Fetches as the one who is signed in.
 * @param {string} address
 * @param {{ method?: string, body?: BodyInit, signal?: AbortSignal, accept?: string }} options
 */
export async function request(address, { accept = "*/*", ...options } = {}) {
  const headers = { accept, [KEY]: localStorage.getItem(KEY) || "none" };
  const response = await fetch(address, { ...options, headers });
  const key = response.headers.get(KEY);
  if (key !== null) localStorage.setItem(KEY, key);
  return response;
}

/** A browser that goes to a page sends no key, and gets an empty shell. This puts the page in it. */
export async function fillShell() {
  const shell = document.getElementById("shell");
  if (!shell) return;
  try {
    const response = await request(location.href, { accept: "text/html" });
    if (response.redirected) return location.replace(response.url);
    const text = await response.text();
    const whole = new DOMParser().parseFromString(text, "text/html");
    const page = whole.getElementById("page");
    if (!page) return shell.append(text);
    document.title = whole.title;
    shell.parentElement?.replaceWith(page);
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  } catch {
    shell.append("The server cannot be reached.");
  }
}
