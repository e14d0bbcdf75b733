// One photo's boxes and proposals, with undo. Corners are x1, y1, x2, y2 in fractions of the photo.

const SAME_OBJECT_IOU = 0.5;

export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

function iou(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

export const isProposal = (box) => "score" in box;
const plain = ({ label, corners }) => ({ label, corners });

export class Sheet {
  #undone = [];
  #done = [];

  /** `labels` is never changed in place, so that each edit can be undone. */
  constructor(id, { name, labels, proposals, threshold }) {
    Object.assign(this, { id, name, labels, proposals, threshold, selected: null });
  }

  get canUndo() {
    return this.#done.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  /** The proposals from the threshold up, whatever the user has done since. */
  get offered() {
    return (this.proposals ?? []).filter(({ score }) => score >= this.threshold);
  }

  /** Those of them that lie neither on a box nor on one that was deleted. */
  get shown() {
    const { status, boxes, dismissed } = this.labels;
    const settled = [...boxes, ...dismissed];
    const isOpen = ({ corners }) => settled.every((box) => iou(box.corners, corners) < SAME_OBJECT_IOU);
    return status === "accepted" ? [] : this.offered.filter(isOpen);
  }

  get all() {
    return [...this.shown, ...this.labels.boxes];
  }

  /** What the server stores. */
  get edit() {
    return { labels: this.labels, proposed: this.proposals && this.offered.map(plain) };
  }

  /** Puts `box` in the place of `old`. Either may be null, and a proposal that is changed becomes the user's. */
  replace(old, box) {
    const { boxes, dismissed } = this.labels;
    this.selected = box && plain(box);
    this.#change({
      boxes: [...boxes.filter((each) => each !== old), ...(box ? [this.selected] : [])],
      dismissed: old ? [...dismissed, ...(isProposal(old) || !box ? [plain(old)] : [])] : dismissed,
    });
  }

  accept() {
    this.#change({ status: "accepted", boxes: this.all.map((box) => (isProposal(box) ? plain(box) : box)) });
  }

  markEmpty() {
    this.#change({ status: "accepted", boxes: [] });
  }

  skip() {
    this.#change({ status: "skipped" });
  }

  undo() {
    this.#travel(this.#done, this.#undone);
  }

  redo() {
    this.#travel(this.#undone, this.#done);
  }

  #change(fields) {
    this.#done.push(this.labels);
    this.#undone = [];
    this.labels = { ...this.labels, ...fields };
  }

  #travel(from, to) {
    if (from.length) {
      to.push(this.labels);
      this.labels = from.pop();
      this.selected = null;
    }
  }
}
