// The zoomable SVG view of the image. It converts mouse, touch and keyboard events to taps and drags in image pixels.
import {computeDistance} from "./marks.js";

const MARGIN_FRACTION = 0.05; // of the image size, on each side, so that corners just outside it can be marked
const MIN_ZOOM = 0.5, MAX_ZOOM = 24, ZOOM_STEP = 1.5;
// These three are in screen pixels.
const HIT_RADIUS_PX = {mouse: 12, touch: 24}, DRAG_THRESHOLD_PX = 3, PAN_THRESHOLD_PX = 10;
export const ARROW_DIRECTIONS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
export const roundPoint = point => point.map(value => Math.round(value * 10) / 10);

export class Stage {
  // `callbacks` has findPoint(position, hitRadius), onTap(position, point, hitRadius), onDragStart(point),
  // onDrag(point, position), onDragEnd() and onViewChange(). Positions and radii are in image pixels.
  constructor(svg, imageSize, callbacks) {
    Object.assign(this, {svg, imageSize, callbacks, pointers: new Map(), gesture: null});
    svg.style.aspectRatio = `${imageSize[0]} / ${imageSize[1]}`;
    svg.onpointerdown = event => this.handlePointerDown(event);
    svg.onpointermove = event => this.handlePointerMove(event);
    svg.onpointerup = svg.onpointercancel = event => this.handlePointerUp(event);
    svg.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / (event.deltaMode ? 12 : 400)), this.toImagePosition(getScreenPosition(event)));
    }, {passive: false});
    svg.addEventListener("keydown", event => this.handleKeyDown(event));
    new ResizeObserver(() => callbacks.onViewChange()).observe(svg);
    this.setView(1, imageSize.map(side => side / 2));
    this.crosshair = [...this.centre]; // the keyboard's cursor
  }

  // Image pixels per screen pixel.
  get pixelScale() { return 1 / this.svg.getScreenCTM().a; }

  toImagePosition([x, y]) {
    const point = new DOMPoint(x, y).matrixTransform(this.svg.getScreenCTM().inverse());
    return [point.x, point.y];
  }

  setView(zoom, centre) {
    this.zoom = zoom;
    this.centre = centre.map((value, axis) => Math.min(Math.max(value, 0), this.imageSize[axis]));
    const viewSize = this.imageSize.map(side => side * (1 + 2 * MARGIN_FRACTION) / zoom);
    this.svg.setAttribute("viewBox", [...this.centre.map((value, axis) => value - viewSize[axis] / 2), ...viewSize].join(" "));
  }

  updateView(zoom, centre) { this.setView(zoom, centre); this.callbacks.onViewChange(); }
  resetView() { this.updateView(1, this.imageSize.map(side => side / 2)); }
  stepZoom(direction, pivot = this.centre) { this.zoomBy(ZOOM_STEP ** direction, pivot); }

  zoomBy(factor, pivot) {
    const zoom = Math.min(Math.max(this.zoom * factor, MIN_ZOOM), MAX_ZOOM);
    this.updateView(zoom, pivot.map((value, axis) => value + (this.centre[axis] - value) * this.zoom / zoom));
  }

  // `from` and `to` are screen positions.
  panBy(from, to) {
    this.updateView(this.zoom, this.centre.map((value, axis) => value + (from[axis] - to[axis]) * this.pixelScale));
  }

  ensureVisible(point) {
    const isOutside = point.some((value, axis) => Math.abs(value - this.centre[axis]) > this.imageSize[axis] * (0.5 + MARGIN_FRACTION) / this.zoom);
    if (isOutside) this.setView(this.zoom, point);
  }

  handlePointerDown(event) {
    if (event.button) return;
    event.preventDefault();
    this.svg.setPointerCapture(event.pointerId);
    const start = getScreenPosition(event), hitRadius = (HIT_RADIUS_PX[event.pointerType] ?? HIT_RADIUS_PX.touch) * this.pixelScale;
    this.pointers.set(event.pointerId, start);
    if (this.pointers.size > 1) {
      // A second pointer starts a pinch, which cancels any drag.
      if (this.gesture.point && this.gesture.hasMoved) this.callbacks.onDrag(this.gesture.point, this.gesture.origin);
      this.gesture = {hasMoved: true};
    } else {
      const point = this.callbacks.findPoint(this.toImagePosition(start), hitRadius);
      this.gesture = {start, hitRadius, point, origin: point && [...point], hasMoved: false};
    }
  }

  handlePointerMove(event) {
    const previous = this.pointers.get(event.pointerId), current = getScreenPosition(event), gesture = this.gesture;
    if (!previous) return;
    this.pointers.set(event.pointerId, current);
    const otherPointer = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (otherPointer) {
      const getMidpoint = point => point.map((value, axis) => (value + otherPointer[axis]) / 2);
      this.panBy(getMidpoint(previous), getMidpoint(current));
      this.zoomBy(computeDistance(current, otherPointer) / (computeDistance(previous, otherPointer) || 1), this.toImagePosition(getMidpoint(current)));
      return;
    }
    if (!gesture.hasMoved && computeDistance(current, gesture.start) < (gesture.point ? DRAG_THRESHOLD_PX : PAN_THRESHOLD_PX)) return;
    if (gesture.point && !gesture.hasMoved) this.callbacks.onDragStart(gesture.point);
    gesture.hasMoved = true;
    if (gesture.point) this.callbacks.onDrag(gesture.point, this.clampToView(gesture.origin.map((value, axis) => value + (current[axis] - gesture.start[axis]) * this.pixelScale)));
    else this.panBy(previous, current);
  }

  // Keeps a dragged point inside the visible area, so that it can be selected again.
  clampToView(position) {
    const {left, top, right, bottom} = this.svg.getBoundingClientRect(), inset = HIT_RADIUS_PX.mouse / 2;
    const minimum = this.toImagePosition([left + inset, top + inset]), maximum = this.toImagePosition([right - inset, bottom - inset]);
    return roundPoint(position.map((value, axis) => Math.min(Math.max(value, minimum[axis]), maximum[axis])));
  }

  handlePointerUp(event) {
    if (!this.pointers.delete(event.pointerId) || this.pointers.size) return;
    const {start, point, hitRadius, hasMoved} = this.gesture;
    if (hasMoved) this.callbacks.onDragEnd();
    else if (event.type === "pointerup") this.callbacks.onTap(roundPoint(this.toImagePosition(start)), point, hitRadius);
  }

  handleKeyDown(event) {
    const zoomDirection = {"+": 1, "=": 1, "-": -1}[event.key];
    if (event.ctrlKey || event.metaKey) return;
    if (zoomDirection) this.stepZoom(zoomDirection, event.target.point ?? this.crosshair);
    else if (event.target !== this.svg) return;
    else if (event.key === "Enter" || event.key === " ") this.callbacks.onTap(roundPoint(this.crosshair), null, HIT_RADIUS_PX.mouse * this.pixelScale);
    else if (ARROW_DIRECTIONS[event.key]) {
      this.crosshair = this.crosshair.map((value, axis) => value + ARROW_DIRECTIONS[event.key][axis] * this.pixelScale * (event.shiftKey ? 40 : 2));
      this.ensureVisible(this.crosshair);
      this.callbacks.onViewChange();
    } else return;
    event.preventDefault();
  }
}

const getScreenPosition = event => [event.clientX, event.clientY];
