// Progress, classes, the model's state and the list of photos. Names are only ever set as text.

import { classColour } from "./overlay.js";

export const byId = (id) => document.getElementById(id);

const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;
const percent = (part, whole) => `${Math.round((100 * part) / whole)} %`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Shows a text, or hides its element where there is none. */
export function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

/** Fills a list, unless it shows this content already: a click must not lose its row to a refresh. */
const listed = {};
function fill(id, rows, current, makeRow) {
  const content = JSON.stringify([rows, current]);
  if (listed[id] === content) return;
  listed[id] = content;
  byId(id).replaceChildren(...rows.map(makeRow));
  byId(id).children[current]?.classList.add("current");
  byId(id).children[current]?.scrollIntoView({ block: "nearest" });
}

export function showClasses(classes, current, { choose, rename }) {
  fill("classes", classes, current, ({ name, boxes }, label) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = classColour(label);
    const onRename = (event) => (event.stopPropagation(), rename(label));
    return element(
      "li",
      { onclick: () => choose(label) },
      label < 9 ? element("kbd", {}, label + 1) : "",
      swatch,
      element("span", { className: "name", title: name }, name),
      element("button", { onclick: onRename }, "Rename"),
      element("span", { className: "count" }, boxes),
    );
  });
}

export function showPhotos(photos, current, open) {
  fill("photos", photos, current, ({ name, status, boxes }, id) =>
    element(
      "li",
      { onclick: () => open(id) },
      element("span", { className: "name", title: name }, name),
      element("span", { className: status }, status === "accepted" ? count(boxes, "box") : status),
    ),
  );
}

export function showStatus({ total, accepted, skipped, damaged, model, match }) {
  Object.assign(byId("progress"), { max: total, value: accepted + skipped });
  say("progress-text", `${accepted} of ${total.toLocaleString("en")} accepted${skipped ? `, ${skipped} skipped` : ""}`);
  say(
    "damaged",
    damaged.length
      ? `Left out, since damaged: ${damaged.slice(0, 3).join(", ")}${damaged.length > 3 ? ", …" : ""}`
      : "",
  );
  byId("damaged").title = damaged.join("\n");
  say("model-state", describeModel(model));
  say("model-failure", model.failure && `${model.failure} Your labels are still saved.`);
  const needless = match.proposed - match.matched;
  const score = `On the last ${count(match.photos, "photo")}, before it saw them, it found ${percent(match.matched, match.boxes)} of your boxes`;
  say("match", match.boxes ? `${score}, and proposed ${needless} in vain.` : "");
}

function describeModel({ state, failure, photos, secondsAgo }) {
  if (photos) {
    const ago = secondsAgo < 90 ? `${Math.round(secondsAgo)} s` : `${Math.round(secondsAgo / 60)} min`;
    return state === "learning"
      ? `The model is learning from ${count(photos, "photo")}.`
      : `The model learnt from ${count(photos, "photo")}, ${ago} ago.`;
  }
  if (failure) return "";
  return state === "resting"
    ? "The model learns from each photo that you accept."
    : "The model is starting. You can label meanwhile.";
}
