// The overview is served without waiting for the destinations. This adds their C-ECHO results.

const response = await fetch("/?echo=1");
const updatedPage = new DOMParser().parseFromString(await response.text(), "text/html");
for (const id of ["alerts", "destinations"]) {
  // The element is missing from an error page and from the login page.
  const updated = updatedPage.getElementById(id);
  if (updated) document.getElementById(id).replaceChildren(...updated.childNodes);
}
