// Where the photo lies on the stage: zoom and pan.

const MARGIN = 12;
const MOST_ZOOM = 64;
const [SHARE_OF_STAGE, MOST_ZOOM_TO_A_BOX] = [0.3, 5];

export class Viewport {
  #zoom = 1;
  #centre = [0.5, 0.5]; // the point of the photo, in fractions, that lies in the stage's middle

  constructor(stage, image) {
    Object.assign(this, { stage, image });
  }

  fit() {
    this.#zoom = 1;
    this.#centre = [0.5, 0.5];
  }

  /** Shows these boxes large, with enough around them to judge them by. */
  zoomTo(boxes) {
    if (!boxes.length) return this.fit();
    const low = [0, 1].map((axis) => Math.min(...boxes.map((corners) => corners[axis])));
    const high = [2, 3].map((axis) => Math.max(...boxes.map((corners) => corners[axis])));
    this.#zoom = clamp(SHARE_OF_STAGE / Math.max(high[0] - low[0], high[1] - low[1]), 1, MOST_ZOOM_TO_A_BOX);
    const half = 0.5 / this.#zoom;
    this.#centre = low.map((value, axis) => clamp((value + high[axis]) / 2, half, 1 - half));
  }

  /** Lays the photo out for the stage's present size. The conversions below go by that. */
  place() {
    const room = [this.stage.clientWidth, this.stage.clientHeight];
    const natural = [this.image.naturalWidth || 1, this.image.naturalHeight || 1];
    const scale = this.#zoom * Math.min(...room.map((side, axis) => (side - 2 * MARGIN) / natural[axis]));
    this.size = natural.map((side) => side * scale);
    this.origin = room.map((side, axis) => side / 2 - this.#centre[axis] * this.size[axis]);
    const [left, top, width, height] = [...this.origin, ...this.size].map((value) => `${value}px`);
    Object.assign(this.image.style, { left, top, width, height });
    this.image.classList.toggle("magnified", scale > 4);
    this.wantsDetail = this.#zoom > 1 && scale * devicePixelRatio > 1;
  }

  /** From x, y, ... in fractions of the photo to pixels of the stage. */
  toStage(values) {
    return values.map((value, n) => this.origin[n % 2] + value * this.size[n % 2]);
  }

  toPhoto(values) {
    return values.map((value, n) => (value - this.origin[n % 2]) / this.size[n % 2]);
  }

  pan(shift) {
    this.#centre = this.#centre.map((value, axis) => clamp(value - shift[axis] / this.size[axis]));
    this.place();
  }

  /** Zooms, and keeps the photo's point that is at `anchor` there. */
  zoomBy(factor, anchor = this.toStage(this.#centre)) {
    const point = this.toPhoto(anchor);
    this.#zoom = clamp(this.#zoom * factor, 1, MOST_ZOOM);
    if (this.#zoom === 1) return this.fit();
    this.place();
    this.pan(this.toStage(point).map((value, axis) => anchor[axis] - value));
  }
}

export const clamp = (value, low = 0, high = 1) => Math.min(high, Math.max(low, value));
