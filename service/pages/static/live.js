// Keeps the element #live current by fetching this page again, for as long as it carries data-every-ms.

async function refresh() {
  const shown = document.getElementById("live");
  const response = await fetch(shown.dataset.source, { cache: "no-store" });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  if (fresh.isEqualNode(shown) || isInUse(shown)) return;
  const focusedId = shown.contains(document.activeElement) ? document.activeElement.id : "";
  shown.replaceWith(fresh);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

// Replacing the element now would swallow a click or drop a selection.
function isInUse(element) {
  const selection = getSelection();
  return element.matches(":active") || (!selection.isCollapsed && element.contains(selection.anchorNode));
}

function schedule() {
  const everyMs = document.getElementById("live")?.dataset.everyMs;
  if (everyMs) setTimeout(tick, Number(everyMs));
}

async function tick() {
  const stale = document.getElementById("stale");
  try {
    if (!document.hidden) await refresh();
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  schedule();
}

schedule();
