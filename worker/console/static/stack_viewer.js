// A scrollable viewer of a stack. It caches only the sections around the current one.

const PREFETCH_DISTANCE = 6;
const MAX_CACHE_DISTANCE = 40;
const WHEEL_DELTA_PER_SECTION = 40;
const KEY_STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 5, PageUp: -5 };

export class StackViewer extends EventTarget {
  #images = new Map();
  #wheelDelta = 0;

  constructor(element) {
    super();
    this.element = element;
    this.viewport = element.querySelector(".viewport");
    this.imageLayer = element.querySelector(".image-layer");
    this.slider = element.querySelector(".section-slider");
    this.sectionCount = Number(this.slider.max);
    this.slider.addEventListener("input", () => this.showSection(this.section));
    this.viewport.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    this.viewport.addEventListener("click", () => this.slider.focus());
    this.viewport.addEventListener("pointermove", (event) => this.#setZoomOrigin(event));
    element.querySelector(".brightness").addEventListener("input", (event) => {
      this.viewport.style.setProperty("--brightness", event.target.value);
    });
    this.showSection(1);
  }

  /** The 1-based number of the current section. */
  get section() {
    return Number(this.slider.value);
  }

  showSection(section) {
    this.slider.value = section;
    this.element.querySelector(".position b").textContent = this.section;
    this.#renderSection();
    for (let step = 1; step <= PREFETCH_DISTANCE; step++) {
      for (const neighbour of [this.section + step, this.section - step]) {
        if (neighbour >= 1 && neighbour <= this.sectionCount) this.#getImage(neighbour);
      }
    }
    for (const cachedSection of this.#images.keys()) {
      if (Math.abs(cachedSection - this.section) > MAX_CACHE_DISTANCE) this.#images.delete(cachedSection);
    }
    this.dispatchEvent(new Event("sectionchange"));
  }

  /** Handles the navigation and zoom keys. Down is deeper, unlike on a plain slider. */
  handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches(".brightness")) return;
    if (event.key in KEY_STEPS) this.showSection(this.section + KEY_STEPS[event.key]);
    else if (event.key.toLowerCase() === "z") this.element.querySelector(".zoom").click();
    else return;
    event.preventDefault();
  }

  #getImage(section) {
    if (!this.#images.has(section)) {
      const image = new Image();
      image.alt = `Section ${section}`;
      image.onload = image.onerror = () => this.#renderSection();
      image.src = this.element.dataset.sectionUrl.replace("{}", section - 1);
      this.#images.set(section, image);
    }
    return this.#images.get(section);
  }

  // Until the current section has loaded, show a message instead of the previous section.
  #renderSection() {
    const image = this.#getImage(this.section);
    if (image.complete && image.naturalWidth) {
      if (!image.isConnected) this.imageLayer.replaceChildren(image);
      return;
    }
    const message = document.createElement("p");
    message.className = "viewport-message";
    message.textContent = image.complete
      ? "This section cannot be shown. It is damaged, or your session has ended."
      : "Loading…";
    this.imageLayer.replaceChildren(message);
  }

  #handleWheel(event) {
    if (event.ctrlKey) return;
    event.preventDefault();
    this.#wheelDelta += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_DELTA_PER_SECTION : event.deltaY;
    if (Math.abs(this.#wheelDelta) < WHEEL_DELTA_PER_SECTION) return;
    this.showSection(this.section + Math.sign(this.#wheelDelta));
    this.#wheelDelta = 0;
  }

  #setZoomOrigin(event) {
    const box = this.viewport.getBoundingClientRect();
    this.viewport.style.setProperty("--zoom-origin", `${event.clientX - box.left}px ${event.clientY - box.top}px`);
  }
}
