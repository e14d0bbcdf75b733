// Every photo, with a search and filters. Those that have been opened come first.

import { Scroller, byId, count, element, hasChanged, offer } from "./elements.js";

const ROW_HEIGHT = 24;
const FILTERS = ["search", "filter-class", "filter-split", "filter-status"];

export class PhotoList {
  photos = []; // by id
  #order = [];
  #current = null;
  #listed = [];

  constructor(onOpen) {
    this.scroller = new Scroller(byId("photos"), (id) => this.#row(id, onOpen), ROW_HEIGHT);
    for (const id of FILTERS) byId(id).oninput = byId(id).onchange = () => this.#refresh();
  }

  get isFiltered() {
    return FILTERS.some((id) => byId(id).value);
  }

  set(photos) {
    if (!this.photos.length) this.#order = photos.map((_, id) => id);
    this.photos = photos;
    this.#refresh();
  }

  /** Notes a photo's labels. One that was new moves up behind the others that have been opened. */
  update(id, { status, boxes }) {
    const photo = this.photos[id];
    if (photo.status === "new") {
      this.#order.splice(this.#order.indexOf(id), 1);
      const firstNew = this.#order.findIndex((other) => this.photos[other].status === "new");
      this.#order.splice(firstNew < 0 ? this.#order.length : firstNew, 0, id);
    }
    Object.assign(photo, { status, boxes: boxes.length, classes: boxes.map(({ label }) => label) });
    photo.split ||= "train";
    this.#refresh();
  }

  /** Returns the id that is listed before or after this one, whether or not it still fits the filters itself. */
  neighbour(id, step) {
    const listed = new Set(this.#listed);
    const others = step > 0 ? this.#order : this.#order.toReversed();
    return others.slice(others.indexOf(id) + 1).find((other) => listed.has(other)) ?? null;
  }

  render(current, classChoices) {
    offer("filter-class", [["", "Any class"], ...classChoices]);
    if (!hasChanged("current", current)) return;
    this.#current = current;
    this.#refresh();
    if (this.#listed.includes(current)) this.scroller.reveal(this.#listed.indexOf(current));
  }

  #refresh() {
    const splits = new Set(this.photos.map(({ split }) => split).filter(Boolean));
    offer("filter-split", [["", "Any split"], ...[...splits].map((split) => [split, split])]);
    const [search, label, split, status] = FILTERS.map((id) => byId(id).value);
    this.#listed = this.#order.filter((id) => {
      const photo = this.photos[id];
      const hasClass = !label || photo.classes.includes(Number(label));
      const hasName = !search || photo.name.toLowerCase().includes(search.toLowerCase());
      return hasClass && hasName && (!split || photo.split === split) && (!status || photo.status === status);
    });
    byId("listed").textContent = this.#listed.length.toLocaleString("en");
    this.scroller.show(this.#listed);
  }

  #row(id, onOpen) {
    const { name, status, boxes } = this.photos[id];
    const button = element(
      "button",
      { name: `photo-${id}`, className: "row", onclick: () => onOpen(id) },
      element("span", { className: "name", title: name }, name),
      element("span", { className: status }, status === "accepted" ? count(boxes, "box") : status),
    );
    return element("li", { className: id === this.#current ? "current" : "" }, button);
  }
}
