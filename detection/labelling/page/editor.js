// The stage: turns the pointer's gestures into edits of a sheet.

import { drawBoxes, drawGuides, drawSuspect } from "./overlay.js";
import { area, isProposal } from "./sheet.js";
import { Viewport, clamp } from "./viewport.js";

const GRIP = 6; // pixels around an edge that take hold of it
const LEAST_DRAG = 7; // less is a click that slipped
const LEAST_SIDE = 3;
const CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse", "1,2": "nesw", "0,3": "nesw" };
const ALL_EDGES = [0, 1, 2, 3];

export class Editor {
  sheet = null;
  label = 0; // of the next box
  classNames = [];
  drawsNext = false; // whether the next drag draws, even where it begins on a box
  hidesBoxes = false;
  suspect = null;
  #drag = null;
  #pointer = null;

  constructor(stage, { onEdit, onSelect, onDetail }) {
    Object.assign(this, { stage, onEdit, onSelect, onDetail, overlay: stage.querySelector("svg") });
    this.viewport = new Viewport(stage, stage.querySelector("img"));
    const handlers = {
      pointerdown: (event) => this.#press(event),
      pointermove: (event) => this.#move(event),
      pointerup: () => this.#release(),
      pointercancel: () => this.cancel(),
      pointerleave: () => (this.#pointer = null),
      wheel: (event) => this.viewport.zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 400), this.#at(event)),
      contextmenu: () => {},
    };
    for (const [type, handler] of Object.entries(handlers)) {
      stage.addEventListener(type, (event) => {
        if (!this.sheet) return;
        if (type !== "pointerdown") event.preventDefault();
        handler(event);
        this.render();
      });
    }
    new ResizeObserver(() => this.render()).observe(stage);
  }

  get isDragging() {
    return this.#drag !== null;
  }

  cancel() {
    this.#drag = null;
    this.drawsNext = false;
  }

  /** Moves the selected box by so many pixels of the stage. */
  nudge(shift) {
    const box = this.sheet.selected;
    if (box) this.#replace(box, this.#dragged(box, ALL_EDGES, shift));
  }

  render() {
    this.viewport.place();
    if (this.viewport.wantsDetail) this.onDetail();
    const { old, box } = this.#drag ?? {};
    const all = this.sheet && !this.hidesBoxes ? this.sheet.all : [];
    const boxes = box ? [...all.filter((each) => each !== old), box] : all;
    const grip = this.#pointer && this.sheet && (this.#drag ?? this.#gripAt(this.#pointer, all));
    const guides = grip && !grip.old && !grip.pans ? drawGuides(this.#pointer) : [];
    this.overlay.replaceChildren(
      ...guides,
      ...drawBoxes(boxes, box ?? this.sheet?.selected, this.viewport, this.classNames),
      ...(this.suspect && !this.hidesBoxes ? drawSuspect(this.suspect, this.viewport, this.classNames) : []),
    );
    this.overlay.classList.toggle("reviewing", Boolean(this.suspect));
    const resize = CURSORS[grip?.edges];
    this.stage.style.cursor = grip?.pans ? "grabbing" : !grip?.old ? "" : resize ? `${resize}-resize` : "move";
  }

  #at(event) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  /** What a drag from here would change: the selected box or a proposal, by its edges or whole; or a new box. */
  #gripAt(point, boxes) {
    const within = (corners, slack) =>
      point.every((at, axis) => corners[axis] - slack <= at && at <= corners[axis + 2] + slack);
    const selected = this.sheet.selected;
    const near = (this.drawsNext ? [] : boxes)
      .map((old) => ({ old, corners: this.viewport.toStage(old.corners) }))
      .filter(({ corners }) => within(corners, GRIP))
      .sort((a, b) => area(a.corners) - area(b.corners));
    // A user's own box stays put unless it is selected, so that the next one can begin at its corner.
    const movable = [...near.filter(({ old }) => old === selected), ...near.filter(({ old }) => isProposal(old))];
    for (const { old, corners } of movable) {
      // Inside a small box, its middle stays free for moving it.
      const reach = (edge) =>
        within(corners, 0) ? Math.min(GRIP, (corners[(edge % 2) + 2] - corners[edge % 2]) / 4) : GRIP;
      const isNearer = (edge) =>
        Math.abs(point[edge % 2] - corners[edge]) < Math.abs(point[edge % 2] - corners[(edge + 2) % 4]);
      const edges = ALL_EDGES.filter(
        (edge) => isNearer(edge) && Math.abs(point[edge % 2] - corners[edge]) <= reach(edge),
      );
      if (edges.length) return { old, edges, under: old };
    }
    const under = near[0]?.old ?? null;
    return movable.length ? { old: movable[0].old, edges: ALL_EDGES, under } : { under };
  }

  #press(event) {
    const start = (this.#pointer = this.#at(event));
    const grip = this.#gripAt(start, this.hidesBoxes ? [] : this.sheet.all);
    if (event.button === 2) return grip.under && this.#replace(grip.under, null);
    this.stage.setPointerCapture(event.pointerId);
    document.activeElement.blur();
    this.#drag = event.shiftKey || event.button === 1 ? { pans: true } : { ...grip, start: this.viewport.toPhoto(start) };
  }

  #move(event) {
    const [drag, before, point] = [this.#drag, this.#pointer, this.#at(event)];
    this.#pointer = point;
    if (!drag) return;
    if (drag.pans) return this.viewport.pan(point.map((at, axis) => at - (before ?? point)[axis]));
    const start = this.viewport.toStage(drag.start); // which holds on to the photo, however that is zoomed meanwhile
    const shift = point.map((at, axis) => at - start[axis]);
    if (!drag.box && Math.hypot(...shift) < LEAST_DRAG) return;
    const seed = { label: this.label, corners: [...drag.start, ...drag.start] };
    drag.box = this.#dragged(drag.old ?? seed, drag.edges ?? [2, 3], shift);
    if (!this.classNames.length) this.cancel();
  }

  #release() {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.pans) return;
    if (drag.box) {
      const [x1, y1, x2, y2] = this.viewport.toStage(drag.box.corners);
      this.drawsNext = false;
      if (Math.min(x2 - x1, y2 - y1) >= LEAST_SIDE) this.#replace(drag.old, drag.box);
    } else {
      this.sheet.selected = drag.under;
      this.onSelect();
    }
  }

  /** Returns a box with these of its edges shifted by pixels of the stage, and kept on the photo. */
  #dragged({ score, corners, ...rest }, edges, shift) {
    let steps = shift.map((pixels, axis) => pixels / this.viewport.size[axis]);
    if (edges === ALL_EDGES) steps = steps.map((step, axis) => clamp(step, -corners[axis], 1 - corners[axis + 2]));
    const [x1, y1, x2, y2] = corners.map((value, edge) => clamp(value + edges.includes(edge) * steps[edge % 2]));
    return { ...rest, corners: [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)] };
  }

  #replace(old, box) {
    this.sheet.replace(old, box);
    this.onEdit();
  }
}
