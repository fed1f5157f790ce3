// The annotation page. A boundary's value is a section, NONE, or UNSET.

import { StackViewer } from "./stack_viewer.js";

const NONE = "none";
const UNSET = "";
const SURFACE = 0;

const form = document.getElementById("annotation-form");
const element = document.querySelector(".stack-viewer");
const viewer = element && new StackViewer(element);
const rows = [...form.querySelectorAll(".boundaries li")];
const fields = rows.map((row) => row.querySelector("input"));
const undoHistory = [];

const getValues = () => fields.map((field) => field.value);
const getActiveBoundary = () => getValues().indexOf(UNSET);

/** The surface can only be missing above the stack, and a stratum only below it. */
function getSortKey(value, boundary) {
  if (value !== NONE) return Number(value);
  return boundary === SURFACE ? 0 : Infinity;
}

function formatBoundary(boundary) {
  const value = fields[boundary].value;
  if (value === UNSET) return "";
  if (value === NONE) return boundary === SURFACE ? "Starts below" : "Not reached";
  return value === "1" && fields[SURFACE].value === NONE ? "Starts below" : `Section ${value}`;
}

function renderBoundaries(values, hint) {
  fields.forEach((field, boundary) => (field.value = values[boundary]));
  rows.forEach((row, boundary) => {
    row.querySelector("output").value = formatBoundary(boundary);
    row.ariaCurrent = boundary === getActiveBoundary() ? "step" : null;
  });
  const isComplete = getActiveBoundary() < 0;
  form.querySelector(".primary").disabled = !isComplete;
  document.getElementById("hint").textContent =
    hint || (isComplete ? "Ready to save. Keys 1 to 4 move a boundary to the section in view." : "");
}

function updateBoundaries(mapValue, hint) {
  undoHistory.push(getValues());
  renderBoundaries(getValues().map(mapValue), hint);
}

function setBoundary(target) {
  const section = viewer.section;
  const isOutOfOrder = (value, boundary) =>
    value !== UNSET && (boundary - target) * (getSortKey(value, boundary) - section) < 0;
  const clearsOthers = getValues().some(isOutOfOrder);
  updateBoundaries(
    (value, boundary) =>
      boundary === target ? String(section) : isOutOfOrder(value, boundary) ? UNSET : value,
    clearsOthers && "Boundaries that would be out of order were cleared.",
  );
}

function setStartsBelow(target) {
  updateBoundaries((value, boundary) => (boundary > target ? value : boundary === SURFACE ? NONE : "1"));
}

function setNotReached(target) {
  if (target === SURFACE) renderBoundaries(getValues(), "A stack that shows no skin is unusable: press U.");
  else updateBoundaries((value, boundary) => (boundary < target ? value : NONE));
}

function applyToActiveBoundary(action) {
  if (getActiveBoundary() >= 0) action(getActiveBoundary());
  else renderBoundaries(getValues(), "All four are set. Undo reopens the last one.");
}

function undoChange() {
  const last = getValues().findLastIndex((value) => value !== UNSET);
  renderBoundaries(undoHistory.pop() ?? getValues().map((value, boundary) => (boundary === last ? UNSET : value)));
}

const ACTIONS = {
  1: () => setBoundary(0),
  2: () => setBoundary(1),
  3: () => setBoundary(2),
  4: () => setBoundary(3),
  b: () => applyToActiveBoundary(setStartsBelow),
  n: () => applyToActiveBoundary(setNotReached),
  backspace: undoChange,
};

form.addEventListener("click", (event) => {
  const action = ACTIONS[event.target.closest("[data-key]")?.dataset.key];
  if (!action) return;
  action();
  if (event.detail) viewer.slider.focus();
});

document.addEventListener("keydown", (event) => {
  viewer?.handleKey(event);
  const key = event.key.toLowerCase();
  const isNativeKey = [" ", "enter"].includes(key) && event.target.matches("a, button, .zoom");
  if (isNativeKey || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = [...form.querySelectorAll("[data-key]")].find((candidate) => candidate.dataset.key === key);
  if (!control && !(viewer && key === " ")) return;
  event.preventDefault();
  if (event.repeat) return; // Auto-repeat must not save or skip several stacks.
  if (control) control.click();
  else applyToActiveBoundary(setBoundary);
});

if (viewer) renderBoundaries(getValues());
