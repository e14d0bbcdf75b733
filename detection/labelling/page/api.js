// Talks to the server. Addresses are relative, so they carry the token.

const SECONDS_TO_ANSWER = 20;
const LOST = "The server does not answer, so editing is paused. Run the same command again: nothing is lost.";
const [FORBIDDEN, OTHER_TAB, STARTED_ANEW] = [403, 409, 410];

let tab = "";

/** Sends a request, and returns the JSON answer. An error has a message for the user, and says if it `pauses` edits. */
export async function call(method, route, body, seconds = SECONDS_TO_ANSWER) {
  const options = { method, headers: { "X-Tab": tab }, body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(`api/${route}`, { ...options, signal: AbortSignal.timeout(1000 * seconds) });
    content = await response.json();
  } catch {
    throw Object.assign(new Error(LOST), { pauses: true });
  }
  if (response.status === STARTED_ANEW) location.reload();
  if (response.ok) return content;
  const pauses = [FORBIDDEN, OTHER_TAB, STARTED_ANEW].includes(response.status);
  throw Object.assign(new Error(content.error), { pauses, isOutdated: response.status === OTHER_TAB });
}

/** Makes this the tab that may save, and returns every photo. */
export async function claimTab() {
  const answer = await call("POST", "tab");
  tab = answer.tab;
  return answer.photos;
}

/** Saves one photo at a time, always its newest state. What fails stays due, and outlasts the page and the server. */
export class Saver {
  #due = null;
  #running = null;
  #storageKey = "";

  constructor(onSaved) {
    this.onSaved = onSaved;
  }

  get isDue() {
    return this.#due !== null;
  }

  /** Saves what an earlier page of this dataset could not. Returns every photo anew if there was something. */
  async saveHeld(dataset) {
    const held = localStorage.getItem((this.#storageKey = `unsaved ${dataset}`));
    if (!held) return null;
    const { photos } = await call("PUT", "held", JSON.parse(held));
    localStorage.removeItem(this.#storageKey);
    return photos;
  }

  set(sheet, classNames) {
    this.#due = { id: sheet.id, edit: sheet.edit };
    localStorage.setItem(this.#storageKey, JSON.stringify({ labels: sheet.labels, key: sheet.key, classNames }));
  }

  /** Resolves when nothing is due, and rejects if the server refuses. */
  flush() {
    return (this.#running ??= this.#save().finally(() => (this.#running = null)));
  }

  async #save() {
    while (this.#due) {
      const sent = this.#due;
      const status = await call("PUT", `photos/${sent.id}`, sent.edit).catch((error) => {
        if (error.isOutdated) localStorage.removeItem(this.#storageKey); // it would overwrite the newer tab's work
        throw error;
      });
      if (this.#due === sent) {
        this.#due = null;
        localStorage.removeItem(this.#storageKey);
      }
      this.onSaved(sent.id, sent.edit.labels, status);
    }
  }
}
