// Sends forms without leaving the page, so that a refusal loses nothing that was typed.

import { follow } from "./live.js";
import { request } from "./session.js";

/**
 * Goes where the server says, if it does. A refusal is thrown, in the server's words.
 * @param {string} address
 * @param {URLSearchParams | Blob} body
 * @returns {Promise<string | undefined>} The answer, unless the browser is leaving.
 */
export async function post(address, body) {
  const response = await request(address, { method: "POST", body }).catch(() => {
    throw new Error("The server cannot be reached, so this may not have been done.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text.trim() || response.statusText);
  const next = response.headers.get("location");
  if (next === null) return text;
  location.assign(next);
  return undefined;
}

/**
 * @param {Element} notice
 * @param {unknown} error
 */
export function explain(notice, error) {
  const message = error instanceof Error ? error.message : String(error);
  const parts = message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).split("`");
  const code = (/** @type {string} */ text) => Object.assign(document.createElement("code"), { textContent: text });
  notice.replaceChildren(...parts.map((part, position) => (position % 2 ? code(part) : part)));
}

/** @param {HTMLElement | null} button */
export function isConfirmed(button) {
  const question = button?.dataset.confirm;
  return !question || confirm(question);
}

/** @param {SubmitEvent} event */
export async function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy") || !isConfirmed(event.submitter)) return;
  const fields = [...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]);
  form.querySelector("[data-local]")?.remove();
  form.setAttribute("aria-busy", "true");
  try {
    if ((await post(form.getAttribute("action") ?? "", new URLSearchParams(fields))) === undefined) return;
    form.reset();
    if (!form.hasAttribute("data-keeps-stream")) follow();
  } catch (error) {
    const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
    notice.dataset.local = "";
    explain(notice, error);
    form.append(notice);
  }
  form.removeAttribute("aria-busy");
}

/** A link's code is taken out of the address at once, so that it stays out of the history. */
export function signInByLink() {
  const form = document.getElementById("sign-in");
  const field = form?.querySelector("input[name=token]");
  if (!(form instanceof HTMLFormElement && field instanceof HTMLInputElement) || location.hash.length < 2) return;
  field.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.requestSubmit();
  field.value = "";
}
