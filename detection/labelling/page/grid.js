// All crops of one class, in place of the stage: to reclassify or delete some, or to merge or delete the class.

import { call } from "./api.js";
import { Scroller, byId, count, element, offer } from "./elements.js";

const CELL = 124;

export class Grid {
  label = null; // of the class on show, or null while the grid is closed
  #boxes = [];
  #chosen = new Set();
  #lastPlace = 0;

  constructor({ onChange, onOpen }) {
    this.onOpen = onOpen;
    this.scroller = new Scroller(byId("crops"), (box, place) => this.#cell(box, place), CELL, CELL);
    const change = (newLabel, chosen) => onChange({ label: this.label, newLabel, chosen });
    const [target, chosen] = [() => Number(byId("target").value), () => [...this.#chosen].map((box) => box.slice(0, 2))];
    this.reclassify = (label) => this.#chosen.size && label !== this.label && change(label, chosen());
    this.remove = () => this.#chosen.size && change(null, chosen());
    byId("reclassify").onclick = () => this.reclassify(target());
    byId("delete-chosen").onclick = this.remove;
    byId("merge-class").onclick = () => change(target(), null);
    byId("delete-class").onclick = () => change(null, null);
    byId("open-chosen").onclick = () => onOpen(...[...this.#chosen][0]);
  }

  async open(label) {
    this.#boxes = await call("GET", `classes/${label}`);
    if (label !== this.label) this.scroller.frame.scrollTop = 0;
    this.label = label;
    this.#chosen.clear();
    this.scroller.show(this.#boxes);
  }

  close() {
    this.label = null;
  }

  render(classNames, classChoices) {
    byId("grid").hidden = this.label === null;
    if (this.label === null) return;
    const others = classChoices.filter(([label]) => label !== this.label);
    offer("target", others);
    this.title = `${classNames[this.label]}: ${count(this.#boxes.length, "box")}`;
    byId("merge-class").disabled = !others.length;
    this.#showChoice();
  }

  #showChoice() {
    const { size } = this.#chosen;
    byId("grid-title").textContent = this.title + (size ? `, ${size.toLocaleString("en")} selected` : "");
    byId("delete-chosen").disabled = !size;
    byId("reclassify").disabled = !size || byId("merge-class").disabled;
    byId("open-chosen").disabled = size !== 1;
    for (const cell of byId("crops").children) cell.ariaPressed = this.#chosen.has(cell.box);
  }

  #cell(box, place) {
    const [id, , corners] = box;
    const src = `crops/${id}.jpg?${corners.map((value) => `corner=${value}`).join("&")}`;
    const handlers = { onclick: (event) => this.#choose(place, event.shiftKey), ondblclick: () => this.onOpen(...box) };
    const about = { name: `crop-${place}`, ariaLabel: `Box ${place + 1}`, ariaPressed: this.#chosen.has(box), box };
    return element("button", { ...about, ...handlers }, element("img", { src, alt: "", loading: "lazy" }));
  }

  #choose(place, isRange) {
    const range = this.#boxes.slice(Math.min(place, this.#lastPlace), Math.max(place, this.#lastPlace) + 1);
    if (isRange) range.forEach((box) => this.#chosen.add(box));
    else if (!this.#chosen.delete(this.#boxes[place])) this.#chosen.add(this.#boxes[place]);
    this.#lastPlace = place;
    this.#showChoice();
  }
}
