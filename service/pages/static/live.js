// Keeps the element #live current by fetching this page again, for as long as it carries data-every-ms.

import { fetchPage, refusalIn } from "./fetching.js";

const FOCUSABLE = "a, button, [tabindex]";
const NOT_ANSWERING = "The service is not answering, so this page may be out of date. It keeps trying.";

function replace(shown, fresh) {
  if (fresh.isEqualNode(shown) || isInUse(shown)) return;
  const focused = shown.contains(document.activeElement) ? document.activeElement : null;
  const nextFocus = focused && (counterpart(focused, shown, fresh) ?? fresh);
  const scrolled = [...shown.querySelectorAll(".rows")].map((each) => [counterpart(each, shown, fresh), each.scrollLeft]);
  shown.replaceWith(fresh);
  for (const [table, left] of scrolled) table?.scrollTo({ left });
  nextFocus?.focus({ preventScroll: true });
}

// Found by what it does and not by its place: new rows arrive on top, and Cancel must stay with its job.
function counterpart(element, shown, fresh) {
  const purpose = (each) => each.id || each.getAttribute("href") || each.getAttribute("aria-label");
  const alike = (within) => [...within.querySelectorAll(FOCUSABLE)].filter((each) => purpose(each) === purpose(element));
  return alike(fresh)[alike(shown).indexOf(element)];
}

// Replacing the element now would swallow a click or drop a selection.
function isInUse(element) {
  const selection = getSelection();
  return element.matches(":active") || (!selection.isCollapsed && element.contains(selection.anchorNode));
}

function warn(sentence) {
  const stale = document.getElementById("stale");
  if (stale.textContent !== sentence) stale.firstElementChild.textContent = sentence;
  stale.hidden = !sentence;
}

// Returns whether asking again is of any use. After a 401, each try would make the browser ask for a password.
async function refresh() {
  const shown = document.getElementById("live");
  const { response, page } = await fetchPage(shown.dataset.source, { cache: "no-store" });
  if ([401, 403, 404].includes(response.status)) {
    warn(`This page is no longer kept up to date: ${refusalIn(page, response)}`);
    return false;
  }
  if (response.ok) replace(shown, page.getElementById("live"));
  warn(response.ok ? "" : NOT_ANSWERING);
  return true;
}

function schedule() {
  const everyMs = document.getElementById("live")?.dataset.everyMs;
  if (everyMs) setTimeout(tick, Number(everyMs));
}

async function tick() {
  try {
    if (!document.hidden && !(await refresh())) return;
  } catch {
    warn(NOT_ANSWERING);
  }
  schedule();
}

schedule();
