// Progress, the suspect at hand, classes, the photo's boxes and the model's state.

import { byId, count, element, hasChanged, refill, say } from "./elements.js";
import { classColour } from "./overlay.js";
import { isProposal } from "./sheet.js";

const percent = (part, whole) => `${Math.round((100 * part) / whole)} %`;

function swatch(label) {
  const made = element("span", { className: "swatch" });
  made.style.background = classColour(label);
  return made;
}

export function showClasses(classes, current, { choose, rename, openGrid }) {
  if (!hasChanged("classes", [classes, current])) return;
  const rows = classes.map(({ name, boxes, isGone }, label) => {
    const button = (kind, onclick, ...content) =>
      element("button", { name: `${kind}-${label}`, className: kind, onclick: () => onclick(label) }, ...content);
    const key = label < 9 ? element("kbd", {}, label + 1) : "";
    return element(
      "li",
      { hidden: isGone, className: label === current ? "current" : "" },
      button("row", choose, key, swatch(label), element("span", { className: "name", title: name }, name)),
      button("rename", rename, "Rename"),
      Object.assign(button("count", openGrid, boxes.toLocaleString("en")), { title: "Show all its boxes (G)" }),
    );
  });
  refill(byId("classes"), rows);
}

export function showBoxes(sheet, classNames, select) {
  const boxes = sheet.all;
  if (!hasChanged("boxes", [sheet.id, boxes, boxes.indexOf(sheet.selected), classNames])) return;
  const rows = boxes.map((box, place) => {
    const note = isProposal(box) ? percent(box.score, 1) : box.iscrowd ? "crowd" : box.difficult ? "difficult" : "";
    const name = element("span", { className: "name" }, classNames[box.label]);
    const about = { name: `box-${place}`, className: "row", onclick: () => select(place) };
    const button = element("button", about, swatch(box.label), name, note);
    return element("li", { className: box === sheet.selected ? "current" : "" }, button);
  });
  refill(byId("boxes"), rows);
  say("box-count", String(boxes.length));
  byId("boxes").querySelector(".current")?.scrollIntoView({ block: "nearest" });
}

export function showSuspect({ review, model }, suspect, classNames) {
  const isChecking = model.isGiven && review.checked < review.of;
  byId("review").hidden = !(suspect || review.suspects.length || (model.isGiven && review.of));
  say("review-progress", isChecking ? `${percent(review.checked, review.of)} checked` : "");
  const rest = review.suspects.length ? "Some labels look wrong." : isChecking ? "None so far." : "None are left.";
  say("suspect", suspect ? `${question(suspect, classNames)} ${suspect.note}` : rest);
  byId("agree").hidden = byId("reject").hidden = !suspect;
  byId("review-next").hidden = Boolean(suspect) || !review.suspects.length;
}

function question({ kind, box, suggestion }, classNames) {
  const [labelled, suggested] = [box, suggestion].map((each) => each && `“${classNames[each.label]}”`);
  return {
    missing: `Add a box of ${suggested}?`,
    wrong_class: `Change ${labelled} to ${suggested}?`,
    misplaced: `Move this ${labelled} to the dashed box?`,
    spurious: `Delete this ${labelled}?`,
    copy: "Leave this photo out?",
  }[kind];
}

export function showStatus({ dataset, total, accepted, skipped, unaccepted, damaged, model, match }) {
  Object.assign(byId("progress"), { max: total, value: accepted + skipped });
  say("progress-text", `${accepted} of ${total.toLocaleString("en")} accepted${skipped ? `, ${skipped} skipped` : ""}`);
  say("dataset", `${dataset.isNew ? "New dataset" : "Dataset"}: ${dataset.path}`);
  say("unaccepted", unaccepted ? `With boxes, but not accepted: ${count(unaccepted, "photo")}` : "");
  const someDamaged = damaged.slice(0, 3).join(", ") + (damaged.length > 3 ? ", …" : "");
  say("damaged", damaged.length ? `Left out, since damaged: ${someDamaged}` : "");
  byId("damaged").title = damaged.join("\n");
  byId("proposing").hidden = accepted === total && !model.failure;
  say("model-state", describeModel(model));
  say("model-failure", model.failure && `${model.failure} Your labels are still saved.`);
  const needless = match.proposed - match.matched;
  const score = `On the last ${count(match.photos, "photo")}, before it saw them, it found ${percent(match.matched, match.boxes)} of your boxes`;
  say("match", match.boxes && (match.proposed || model.proposes) ? `${score}, and proposed ${needless} in vain.` : "");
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
