// What every page starts.

import { signInByLink, submit } from "./actions.js";
import { startBuilder } from "./builder.js";
import { press } from "./keys.js";
import { follow, loadOpenFolds } from "./live.js";
import { fillShell } from "./session.js";
import { showTimes } from "./times.js";

/**
 * The second click of a double click could land on a request that has only just taken the place of the first.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("form button"))
    event.preventDefault();
}

/** A graph that is larger than its panel starts at what most needs a look. */
function centreGraph() {
  const graph = document.getElementById("graph");
  const found = [".selected", ".waiting", ".failed", ".running"].map((state) => graph?.querySelector(state));
  const node = found.find(Boolean)?.getBoundingClientRect();
  if (!graph || !node) return;
  const { left, top, width, height } = graph.getBoundingClientRect();
  graph.scrollBy(node.left - left - (width - node.width) / 2, node.top - top - (height - node.height) / 2);
}

document.addEventListener("submit", submit);
document.addEventListener("click", ignoreSecondClick);
document.addEventListener("keydown", press);
document.addEventListener("toggle", loadOpenFolds, true);
document.addEventListener("visibilitychange", follow);
window.addEventListener("hashchange", signInByLink);
window.addEventListener("pageshow", (event) => event.persisted && location.reload());
setInterval(showTimes, 1000);

await fillShell();
showTimes();
loadOpenFolds();
follow();
signInByLink();
startBuilder();
centreGraph();
