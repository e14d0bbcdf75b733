// Small helpers for the document. Names are only ever set as text.

export const byId = (id) => document.getElementById(id);

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Shows a text, or hides its element where there is none. */
export function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

/** Tells whether `content` differs from the last for this id: a click must not lose its row to a refresh. */
const shown = {};
export function hasChanged(id, content) {
  const [before, now] = [shown[id], JSON.stringify(content)];
  shown[id] = now;
  return before !== now;
}

/** Replaces an element's children. The keyboard's focus stays on the control of the same `name`. */
export function refill(parent, children) {
  const name = parent.contains(document.activeElement) && document.activeElement.name;
  parent.replaceChildren(...children);
  if (name) parent.querySelector(`[name="${name}"]`)?.focus({ preventScroll: true });
}

/** Gives a select these pairs of value and text, and keeps its choice if that is still among them. */
export function offer(id, choices) {
  if (!hasChanged(id, choices)) return;
  const [select, chosen] = [byId(id), byId(id).value];
  select.replaceChildren(...choices.map(([value, text]) => new Option(text, value)));
  if (choices.some(([value]) => String(value) === chosen)) select.value = chosen;
}

const SPARE_ROWS = 4;

/** A long list or grid, of which only the cells in sight exist. `cellWidth` is absent for a list. */
export class Scroller {
  #items = [];
  #cells = new Map();

  constructor(list, makeCell, rowHeight, cellWidth) {
    Object.assign(this, { list, makeCell, rowHeight, cellWidth, frame: list.parentElement });
    this.frame.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.frame);
  }

  show(items) {
    this.#items = items;
    this.#cells.clear();
    this.#draw();
  }

  reveal(place) {
    const top = place * this.rowHeight;
    this.frame.scrollTop = Math.min(top, Math.max(this.frame.scrollTop, top + this.rowHeight - this.frame.clientHeight));
  }

  #draw() {
    const { frame, list, rowHeight } = this;
    const columns = this.cellWidth ? Math.max(1, Math.floor(frame.clientWidth / this.cellWidth)) : 1;
    const firstRow = Math.max(0, Math.floor(frame.scrollTop / rowHeight) - SPARE_ROWS);
    const [start, rows] = [firstRow * columns, Math.ceil(frame.clientHeight / rowHeight) + 2 * SPARE_ROWS];
    const inSight = this.#items.slice(start, start + rows * columns);
    this.#cells = new Map(inSight.map((item, n) => [item, this.#cells.get(item) ?? this.makeCell(item, start + n)]));
    Object.assign(list.style, {
      height: `${Math.ceil(this.#items.length / columns) * rowHeight}px`,
      paddingTop: `${firstRow * rowHeight}px`,
      gridTemplate: `repeat(${rows}, ${rowHeight}px) / repeat(${columns}, minmax(0, 1fr))`,
    });
    refill(list, this.#cells.values());
  }
}
