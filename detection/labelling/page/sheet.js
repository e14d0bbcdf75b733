// One photo's boxes and proposals. Corners are x1, y1, x2, y2 in fractions of the photo.

const SAME_OBJECT_IOU = 0.5;
const MILLISECONDS_TO_SEE = 600; // a key that is pressed sooner was not meant for proposals that have just come
const WHOLE_PHOTO = { label: 0, corners: [0, 0, 1, 1] };

export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

function iou(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

export const isProposal = (box) => "score" in box;
export const isSame = (a, b) => a.label === b.label && a.corners.every((value, n) => value === b.corners[n]);
const plain = ({ score, ...box }) => box;
const isApart = (box, others) => others.every((other) => iou(other.corners, box.corners) < SAME_OBJECT_IOU);

function oneForEachObject(proposals) {
  const kept = [];
  for (const box of proposals.toSorted((a, b) => b.score - a.score)) if (isApart(box, kept)) kept.push(box);
  return kept;
}

export class Sheet {
  proposals = null;
  selected = null;
  isTouched = false;
  #earlier = null; // the proposals that the latest replaced, and when

  /** `labels` is never changed in place, so that `onChange` can keep it for undo. */
  constructor(id, { name, key, labels }, onChange) {
    Object.assign(this, { id, name, key, labels, onChange });
  }

  /** Takes new proposals. Those that come `isLate`, while the photo is on show, need a moment to be seen. */
  propose(proposals, isLate) {
    const fresh = proposals && oneForEachObject(proposals);
    if (!fresh || JSON.stringify(fresh) === JSON.stringify(this.proposals)) return;
    this.#earlier = isLate ? { proposals: this.proposals, until: performance.now() + MILLISECONDS_TO_SEE } : null;
    this.proposals = fresh;
  }

  /** The proposals from the threshold up, whatever the user has done since. */
  get offered() {
    return (this.proposals ?? []).filter(({ score }) => score >= this.threshold);
  }

  /** Those of them that lie neither on a box nor on one that was deleted. */
  get shown() {
    const { status, boxes, dismissed } = this.labels;
    return status === "accepted" ? [] : this.offered.filter((box) => isApart(box, [...boxes, ...dismissed]));
  }

  get all() {
    return [...this.shown, ...this.labels.boxes];
  }

  /** What the server stores. */
  get edit() {
    return { labels: this.labels, proposed: this.offered.map(plain) };
  }

  /** Puts `box` in the place of `old`. Either may be null, and a proposal that is changed becomes the user's. */
  replace(old, box) {
    const { boxes, dismissed } = this.labels;
    const own = box && plain(box);
    // A new box is not selected, so that the next digit and the next drag are for the next box.
    this.selected = old && own;
    this.#change({
      boxes: boxes.includes(old) ? boxes.flatMap((each) => (each === old ? (own ?? []) : each)) : boxes.concat(own ?? []),
      dismissed: old && (isProposal(old) || !box) ? [...dismissed, plain(old)] : dismissed,
    });
  }

  accept() {
    if (this.#earlier && performance.now() < this.#earlier.until) this.proposals = this.#earlier.proposals;
    this.#change({ status: "accepted", boxes: this.all.map((box) => (isProposal(box) ? plain(box) : box)) });
  }

  markEmpty() {
    this.#change({ status: "accepted", boxes: [] });
  }

  skip() {
    this.#change({ status: "skipped" });
  }

  /** Does what a suspect suggests, or with `isRight` false only notes that it was looked at. */
  settle({ kind, box, suggestion }, isRight) {
    const { boxes, dismissed } = this.labels;
    if (!isRight) return this.#change({ dismissed: [...dismissed, box ?? suggestion ?? WHOLE_PHOTO] });
    if (kind === "copy") return this.skip();
    // A box that only has the wrong class keeps the place that a person gave it.
    const mended = kind === "wrong_class" ? { ...box, label: suggestion.label } : suggestion;
    this.#change({ boxes: boxes.filter((each) => !(box && isSame(each, box))).concat(mended ?? []) });
  }

  #change(fields) {
    const before = this.labels;
    this.labels = { ...before, ...fields };
    this.isTouched = true;
    this.onChange(this, before);
  }
}
