// The calibration page. `marks` is the only model: it is what is rendered, kept in localStorage over a reload, and saved.
import {
  addCorner, addZonePoint, computeDistance, createZone, findInsertionEdge, insertPoint, listLengthFields, listShapes, removePoints, setLength,
} from "./marks.js";
import {ARROW_DIRECTIONS, Stage, roundPoint} from "./stage.js";

const $ = id => document.getElementById(id);
const savedState = JSON.parse($("initial-state").textContent), storageKey = `pigbridge-calibration-${savedState.id}`;
const POINT_RADIUS_PX = 7, FONT_SIZE_PX = 15, DEBOUNCE_MS = 150;
const OPTIONAL_RECTANGLE_LENGTHS = ["3-4", "4-1", "1-3"];

let {marks, version} = JSON.parse(localStorage.getItem(storageKey)) ?? structuredClone(savedState);
let openShapePoints = null; // the points of the wall or zone that is being drawn
let sidePoints = []; // the points tapped so far with the hidden-corner tool
let selectedPoint = null, lastResult = {}, debounceTimer;
let latestRequestId = 0; // the response to an earlier request is not shown
const undoStack = [], getActiveTool = () => document.querySelector("[name=tool]:checked").value;
const findShape = point => listShapes(marks).find(shape => shape.points.includes(point));

const stage = new Stage($("stage"), savedState.size, {
  findPoint(position, hitRadius) {
    // Walls often end on a corner, so points overlap. Prefer the selected point, then the active tool's points (by default, the corners).
    const preferredKind = ["wall", "outline"].includes(getActiveTool()) ? getActiveTool() : "corners";
    const computeCost = point => computeDistance(point, position) - hitRadius * (point === selectedPoint ? 0.4 : findShape(point).kind === preferredKind ? 0.2 : 0);
    return listShapes(marks).flatMap(shape => shape.points).filter(point => computeDistance(point, position) < hitRadius).sort((a, b) => computeCost(a) - computeCost(b))[0];
  },
  onTap: handleTap,
  onDragStart(point) { pushUndoState(); selectedPoint = point; },
  onDrag(point, position) { point.splice(0, 2, ...position); renderMarks(); },
  onDragEnd() { renderMarks(true); scheduleValidation(); },
  onViewChange: () => renderMarks(),
});

function handleTap(position, hitPoint, hitRadius) {
  const tool = getActiveTool(), toolPoints = {corners: marks.corners, outline: marks.outline}[tool] ?? openShapePoints;
  if (hitPoint && (tool === "move" || toolPoints?.includes(hitPoint))) { selectedPoint = hitPoint; renderMarks(true); return; }
  const hitEdge = listShapes(marks).filter(shape => tool === "move" || (shape.points === toolPoints && toolPoints.length > 3))
    .map(shape => ({shape, ...findInsertionEdge(shape.points, position, shape.kind !== "wall")})).find(edge => edge.distance < hitRadius / 2);
  selectedPoint = null;
  if (tool === "hidden-corner") return addSidePoint(position);
  if (tool === "move" && !hitEdge) return renderMarks();
  pushUndoState();
  if (hitEdge) insertPoint(marks, hitEdge.shape.points, hitEdge.index, position);
  else if (tool === "corners") addCorner(marks, position);
  else if (tool === "outline") marks.outline.push(position);
  else if (tool === "wall") (openShapePoints = openShapePoints?.length ? openShapePoints : marks.walls[marks.walls.push([]) - 1]).push(position);
  else if (addZonePoint(openShapePoints = openShapePoints?.length ? openShapePoints : createZone(marks, tool), position)) openShapePoints = null;
  selectedPoint = position;
  handleMarksChange();
}

// After the fourth point, asks the server where the two sides intersect and adds that corner.
async function addSidePoint(position) {
  sidePoints.push(position);
  renderMarks();
  if (sidePoints.length < 4) return;
  const result = await postMarks("corner", {side_points: sidePoints.splice(0)});
  if (!result.corner) return renderResult(result);
  pushUndoState();
  addCorner(marks, result.corner);
  selectTool("corners");
  handleMarksChange();
}

function selectTool(name) {
  const input = document.querySelector(`[name=tool][value=${name}]`);
  input.checked = true;
  $("hint").textContent = input.dataset.hint;
  [openShapePoints, sidePoints] = [null, []];
}

function pushUndoState() { undoStack.push(JSON.stringify(marks)); }

function replaceMarks(newMarks) {
  [marks, openShapePoints, selectedPoint, sidePoints] = [newMarks, null, null, []];
  handleMarksChange();
}

function removeSelectedPoint() {
  const {points} = findShape(selectedPoint);
  pushUndoState();
  removePoints(marks, points, points.indexOf(selectedPoint));
  selectedPoint = null;
  handleMarksChange();
}

function handleMarksChange() { renderFields(); renderMarks(); scheduleValidation(); }

function appendElement(parent, tagName, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tagName));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function renderMarks(focusSelected = false) {
  const layer = $("marks"), scale = stage.pixelScale, focusedPoint = focusSelected ? selectedPoint : document.activeElement.point;
  layer.replaceChildren();
  layer.setAttribute("font-size", FONT_SIZE_PX * scale);
  for (const line of lastResult.grid ?? []) appendElement(layer, "polyline", {class: "grid-line", points: line.join(" ")});
  for (const {kind, label, points} of listShapes(marks)) {
    const group = appendElement(layer, "g", {class: kind, "data-label": label});
    appendElement(group, kind === "wall" ? "polyline" : "polygon", {points: points.join(" ")});
    points.forEach((point, index) => {
      const circle = appendElement(group, "circle", {cx: point[0], cy: point[1], r: POINT_RADIUS_PX * scale * (kind === "corners" ? 1.5 : 1), tabindex: 0, role: "button", "aria-label": `${label}, point ${index + 1}`});
      Object.assign(circle, {point, onkeydown: handlePointKeyDown}).classList.toggle("selected", point === selectedPoint);
      if (point === focusedPoint) circle.focus({preventScroll: true});
      const [x, y] = point.map((value, axis) => value + (value < savedState.size[axis] / 2 ? 1 : -1) * scale * (POINT_RADIUS_PX + FONT_SIZE_PX * 0.8));
      if (kind === "corners") appendElement(group, "text", {x, y}, index + 1);
    });
    const [x, y] = [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
    if (kind === "zone" || kind === "wall") appendElement(group, "text", {x, y: y - (kind === "wall") * Math.sign(y - savedState.size[1] / 2 || 1) * 1.5 * FONT_SIZE_PX * scale}, label);
  }
  const drawCross = ([x, y], className) => appendElement(layer, "path", {class: className, d: `M${x - 12 * scale} ${y}h${24 * scale}M${x} ${y - 12 * scale}v${24 * scale}`});
  sidePoints.forEach(point => drawCross(point, "hidden-corner"));
  drawCross(stage.crosshair, "crosshair");
  $("delete-point").disabled = !selectedPoint;
  $("undo").disabled = !undoStack.length;
}

function handlePointKeyDown(event) {
  const point = selectedPoint = event.target.point;
  if (ARROW_DIRECTIONS[event.key]) {
    pushUndoState();
    point.splice(0, 2, ...roundPoint(point.map((value, axis) => value + ARROW_DIRECTIONS[event.key][axis] * (event.shiftKey ? 10 : 1))));
    stage.ensureVisible(point);
    renderMarks();
    scheduleValidation();
  } else if (event.key === "Delete" || event.key === "Backspace") {
    removeSelectedPoint();
    $("stage").focus({preventScroll: true});
  } else return;
  event.preventDefault();
}

function renderFields() {
  $("height").value = marks.height;
  $("aspect").value = marks.aspect;
  Object.assign($("whole-pen"), {checked: marks.whole_pen, disabled: !marks.corners.length});
  $("lengths").replaceChildren();
  for (const [start, end, text] of listLengthFields(marks)) {
    const label = appendElement($("lengths"), "label", {}, `Point ${start} to ${end}`);
    const placeholder = marks.corners.length === 4 && OPTIONAL_RECTANGLE_LENGTHS.includes(`${start}-${end}`) ? "if not square" : "";
    const input = appendElement(label, "input", {id: `length-${start}-${end}`, inputmode: "decimal", autocomplete: "off", value: text, placeholder});
    input.oninput = () => { setLength(marks, start, end, input.value); scheduleValidation(); };
    appendElement(label, "small", {class: "error", "data-for": input.id});
  }
  $("shapes").replaceChildren();
  for (const {kind, field, label, points, zone} of listShapes(marks)) {
    const row = appendElement($("shapes"), "div");
    const nameElement = zone ? appendElement(row, "input", {value: label, "aria-label": "Name of the zone"}) : appendElement(row, "span", {}, label);
    nameElement.oninput = () => { zone.name = nameElement.value; renderMarks(); scheduleValidation(); };
    appendElement(row, "button", {"aria-label": `Delete ${label}`}, "Delete").onclick = () => {
      pushUndoState();
      removePoints(marks, points, 0, points.length);
      selectedPoint = null;
      handleMarksChange();
    };
    if (kind !== "corners") appendElement(row, "small", {class: "error", "data-for": field});
  }
}

// Returns the server's JSON response. An HTTP or network failure is returned in the same form, under `errors`.
async function postMarks(path, extraFields = {}) {
  try {
    const response = await fetch(path, {method: "POST", body: JSON.stringify({marks, version, ...extraFields})});
    return response.ok ? await response.json() : {errors: {"": `The server refused that (${response.status}). Reload the page.`}};
  } catch {
    return {errors: {"": "pigbridge does not answer. Your work is kept in this browser."}};
  }
}

function persistDraft() {
  if (JSON.stringify(marks) === JSON.stringify(savedState.marks) && version === savedState.version) localStorage.removeItem(storageKey);
  else localStorage.setItem(storageKey, JSON.stringify({marks, version}));
}

function scheduleValidation() {
  const requestId = ++latestRequestId;
  persistDraft();
  $("confirmed").checked = false;
  $("message").textContent = "";
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(async () => {
    const result = await postMarks("check");
    if (requestId === latestRequestId) renderResult(result);
  }, DEBOUNCE_MS);
}

function renderResult(result) {
  lastResult = result;
  const messagesByField = {...result.warnings, ...result.errors};
  for (const element of document.querySelectorAll("[data-for]")) element.textContent = messagesByField[element.dataset.for] ?? "";
  $("fit-summary").replaceChildren();
  for (const line of result.summary_lines ?? []) appendElement($("fit-summary"), "p", {}, line);
  if (result.grid?.length) appendElement($("fit-summary"), "p", {}, "The white squares should be one metre each, and follow the walls.");
  $("confirmation").hidden = !Object.keys(result.warnings ?? {}).length;
  $("message").textContent = result.changed ? "Not saved yet." : "";
  renderMarks();
}

async function saveMarks() {
  if (/^(Saving|Saved)/.test($("message").textContent)) return;  // A double tap. Any edit clears the message.
  $("message").textContent = "Saving…";
  const requestId = ++latestRequestId, sentMarks = structuredClone(marks);
  const result = await postMarks("save", {confirmed: $("confirmed").checked});
  version = result.version ?? version;
  if (result.saved) Object.assign(savedState, {marks: sentMarks, version});
  persistDraft();
  if (requestId !== latestRequestId) return;
  renderResult(result);
  const firstError = document.querySelector("[data-for]:not(:empty)");
  if (result.saved) $("message").textContent = `Saved ${$("save").dataset.file}.${result.done ? " You can close this page." : ""}`;
  else $("message").textContent = firstError ? `Not saved. ${firstError.textContent}` : "There is nothing to save.";
  if (!result.saved) firstError?.scrollIntoView({block: "center"});
  if (result.done) for (const element of document.querySelectorAll("#view, aside > :not(#message)")) element.inert = true;
}

for (const input of document.querySelectorAll("[name=tool]")) input.onclick = () => { selectTool(input.value); renderMarks(); };
for (const name of ["height", "aspect"]) $(name).oninput = () => { marks[name] = $(name).value; scheduleValidation(); };
$("whole-pen").onchange = () => { marks.whole_pen = $("whole-pen").checked; scheduleValidation(); };
$("stage").addEventListener("focusin", ({target}) => {
  if (target.point && target.point !== selectedPoint) { selectedPoint = target.point; stage.ensureVisible(selectedPoint); renderMarks(); }
});
$("zoom-in").onclick = () => stage.stepZoom(1, selectedPoint ?? stage.centre);
$("zoom-out").onclick = () => stage.stepZoom(-1);
$("zoom-reset").onclick = () => stage.resetView();
$("delete-point").onclick = removeSelectedPoint;
// Undo restores the points. It keeps the typed values, except for the lengths if the number of corners changes.
$("undo").onclick = () => {
  const {height, aspect, lengths} = marks, cornerCount = marks.corners.length, previous = JSON.parse(undoStack.pop());
  replaceMarks({...previous, height, aspect, lengths: previous.corners.length === cornerCount ? lengths : previous.lengths});
};
$("discard").onclick = () => {
  if (!confirm("Discard all that you have not saved?")) return;
  localStorage.removeItem(storageKey);
  location.reload();
};
$("save").onclick = saveMarks;
selectTool(marks.corners.length >= 4 ? "move" : "corners");
handleMarksChange();
