// Talks to the server. Addresses are relative, so they carry the token.

const SECONDS_TO_ANSWER = 20;
const LOST = "The server does not answer. Run the same command again, and open the address that it prints.";

let tab = "";

/** Sends a request, and returns the JSON answer. An error has a message for the user. */
export async function call(method, route, body) {
  const options = { method, headers: { "X-Tab": tab }, body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(`api/${route}`, { ...options, signal: AbortSignal.timeout(1000 * SECONDS_TO_ANSWER) });
    content = await response.json();
  } catch {
    throw new Error(LOST);
  }
  if (!response.ok) throw new Error(content.error);
  return content;
}

/** Makes this the tab that may save, and returns the photos that have been opened so far. */
export async function claimTab() {
  const answer = await call("POST", "tab");
  tab = answer.tab;
  return answer.photos;
}

/** Saves one photo at a time, always its newest state. What fails stays due. */
export class Saver {
  #due = null;
  #running = null;

  constructor(onSaved) {
    this.onSaved = onSaved;
  }

  get isDue() {
    return this.#due !== null;
  }

  set(id, edit) {
    this.#due = { id, edit };
  }

  /** Resolves when nothing is due, and rejects if the server refuses. */
  flush() {
    return (this.#running ??= this.#save().finally(() => (this.#running = null)));
  }

  async #save() {
    while (this.#due) {
      const sent = this.#due;
      const status = await call("PUT", `photos/${sent.id}`, sent.edit);
      if (this.#due === sent) this.#due = null;
      this.onSaved(sent.id, sent.edit.labels, status);
    }
  }
}
