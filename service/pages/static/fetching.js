// Fetching one of the service's own pages.

export async function fetchPage(address, options) {
  // Not relative to the document, whose address may hold a password, which fetch refuses.
  const response = await fetch(new URL(address, location.origin), { headers: { Accept: "text/html" }, ...options });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

export function refusalIn(page, response) {
  return page.querySelector("[role=alert]")?.textContent.trim() || `the answer was ${response.status} ${response.statusText}`;
}
