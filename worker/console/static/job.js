// A job's page: segment overlays, and the link between a stack and its depth profile.

import { StackViewer } from "./stack_viewer.js";

/** Shows the checked segments of the image at the 0-based `index`. */
function renderOverlays(panel, index) {
  const overlays = [...panel.querySelectorAll(".overlay-switch:checked")].map((checkbox) => {
    const overlay = new Image();
    overlay.alt = checkbox.labels[0].textContent.trim();
    overlay.src = checkbox.dataset.overlayUrl.replace("{}", index);
    return overlay;
  });
  panel.querySelector(".overlay-layer")?.replaceChildren(...overlays);
}

function connectDepthProfile(panel, viewer) {
  const bands = [...panel.querySelectorAll(".depth-profile .section")];
  const highlightBand = () => {
    bands.forEach((band, index) => band.classList.toggle("current", index + 1 === viewer.section));
    const description = bands[viewer.section - 1]?.textContent.trim();
    if (!description) return;
    panel.querySelector(".readout").textContent = description;
    viewer.slider.ariaValueText = `Section ${viewer.section}: ${description}`;
  };
  viewer.addEventListener("sectionchange", highlightBand);
  bands.forEach((band, index) => {
    band.addEventListener("click", () => {
      viewer.showSection(index + 1);
      viewer.slider.focus({ preventScroll: true });
    });
  });
  highlightBand();
}

for (const panel of document.querySelectorAll(".finding")) {
  const element = panel.querySelector(".stack-viewer");
  const viewer = element && new StackViewer(element);
  const updateOverlays = () => renderOverlays(panel, viewer ? viewer.section - 1 : 0);
  for (const checkbox of panel.querySelectorAll(".overlay-switch")) {
    checkbox.addEventListener("change", updateOverlays);
  }
  updateOverlays();
  if (!viewer) continue;
  viewer.addEventListener("sectionchange", updateOverlays);
  panel.addEventListener("keydown", (event) => viewer.handleKey(event));
  connectDepthProfile(panel, viewer);
}
