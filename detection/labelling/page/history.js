// Undo and redo across photos. A step is one photo's labels `before` and `after`, or a `change` of many on the server.

export class History {
  #done = [];
  #undone = [];

  get canUndo() {
    return this.#done.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  add(step) {
    this.#done.push(step);
    this.#undone = [];
  }

  /** Hands the last step to `apply`. It counts as undone only if that succeeds. */
  undo(apply) {
    return this.#travel(this.#done, this.#undone, apply);
  }

  redo(apply) {
    return this.#travel(this.#undone, this.#done, apply);
  }

  async #travel(from, to, apply) {
    if (!from.length) return;
    await apply(from.at(-1));
    to.push(from.pop());
  }
}
