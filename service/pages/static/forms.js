// What forms do better with a script. Each of them also works without.

import { fetchPage, refusalIn } from "./fetching.js";

// No page can choose a file for its user, so a form with one must stay where it is when it is refused.
async function sendInPlace(form) {
  const refusal = document.getElementById(form.dataset.refusal);
  refusal.hidden = true;
  let sentence = "The service is not answering, or the file has changed since you chose it. Try again.";
  try {
    const { response, page } = await fetchPage(form.getAttribute("action"), { method: "POST", body: new FormData(form) });
    if (response.redirected) return location.assign(response.url);
    sentence = refusalIn(page, response);
  } catch {
    // The first sentence stands.
  }
  form.ariaBusy = null;
  form.querySelector("details").open = true;
  refusal.firstElementChild.textContent = sentence;
  refusal.hidden = false;
  refusal.scrollIntoView({ block: "nearest" });
}

function offerSuitableFormats(menu) {
  const backend = menu.selectedOptions[0].dataset.backend;
  for (const row of menu.form.querySelectorAll("[data-backends]")) {
    const suits = !backend || row.dataset.backends.split(" ").includes(backend);
    row.querySelector(".actions").hidden = !suits;
    row.querySelector(".unsuited").hidden = suits;
  }
}

for (const form of document.querySelectorAll("form[data-once]")) {
  form.addEventListener("submit", (event) => {
    if (form.ariaBusy) return event.preventDefault();
    form.ariaBusy = "true";
    if (!form.dataset.refusal) return;
    event.preventDefault();
    sendInPlace(form);
  });
}

const exportTarget = document.querySelector("#exports [name=target]");
exportTarget?.addEventListener("change", () => offerSuitableFormats(exportTarget));

// Back may bring a page back just as it was left: with filters that were never applied to it, or busy.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.querySelectorAll("form[method=get]")) form.reset();
  for (const form of document.forms) form.ariaBusy = null;
  if (exportTarget) offerSuitableFormats(exportTarget);
});
