// Joins the stage, the sidebar, the keys and the server.

import { Saver, call, claimTab } from "./api.js";
import { Editor } from "./editor.js";
import { Sheet } from "./sheet.js";
import { byId, say, showClasses, showPhotos, showStatus } from "./sidebar.js";
import { clamp } from "./viewport.js";

const POLL_MILLISECONDS = 1000;
const NUDGES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const image = byId("photo");
const sheets = new Map(); // by id, so that a photo's edits can still be undone after a return to it
let photos = [];
let status = null;
let thresholdShift = 0; // the user's, from the threshold that the server suggests
let isTurning = false;
let isDone = false;
let notice = ""; // stays until the next photo, unlike a failure that the next answer ends

const editor = new Editor(byId("stage"), { onEdit: edited, onSelect: render, onDetail: loadDetail });
const saver = new Saver((id, labels, newStatus) => {
  Object.assign(photos[id], { status: labels.status, boxes: labels.boxes.length });
  status = newStatus;
});

/** Runs a step that needs the server, and shows whether it failed. */
async function attempt(step) {
  try {
    await step();
    say("banner", notice);
  } catch (error) {
    say("banner", (saver.isDue ? "Your last change is not saved. " : "") + error.message);
  }
  render();
}

function edited() {
  saver.set(editor.sheet.id, editor.sheet.edit);
  render();
  return attempt(() => saver.flush());
}

/** Goes to the photo whose id `choose` gives, once all is saved. Until then, keys do nothing. */
async function turn(choose) {
  if (isTurning) return;
  isTurning = byId("stage").inert = true;
  editor.cancel();
  await attempt(async () => {
    await saver.flush();
    const id = await choose();
    isDone = id === null;
    if (!isDone) await open(id);
  });
  isTurning = byId("stage").inert = false;
}

async function open(id) {
  const picture = Object.assign(new Image(), { src: `photos/${id}.jpg` });
  const [content, isWhole] = await Promise.all([
    call("GET", `photos/${id}`),
    picture.decode().then(
      () => true,
      () => false,
    ),
  ]);
  const sheet = sheets.get(id) ?? new Sheet(id, content);
  sheets.set(id, sheet);
  if (!sheet.canUndo) propose(sheet, content);
  photos[id] ??= { name: sheet.name, status: "open", boxes: 0 };
  notice = isWhole ? "" : `${sheet.name} can no longer be read. Restore it, or skip it.`;
  image.src = picture.src;
  await image.decode().catch(() => {});
  editor.sheet = sheet;
  editor.viewport.fit();
}

function propose(sheet, { proposals, threshold }) {
  Object.assign(sheet, { proposals, suggested: threshold, threshold: clamp(threshold + thresholdShift, 0.05, 0.95) });
}

async function loadDetail() {
  const sheet = editor.sheet;
  if (!sheet || isTurning || loadDetail.asked === image.src || image.src.endsWith("?full")) return;
  const picture = Object.assign(new Image(), { src: `${(loadDetail.asked = image.src)}?full` });
  await picture.decode().catch(() => {});
  if (editor.sheet === sheet && !isTurning && picture.naturalWidth) image.src = picture.src;
  loadDetail.asked = null;
}

const nextToLabel = async () => (await call("POST", "next", { after: editor.sheet?.id })).id;

/** Applies a verdict on the photo, and goes on to the next one. */
function finish(verdict) {
  if (!editor.sheet || isTurning) return;
  editor.sheet[verdict]();
  saver.set(editor.sheet.id, editor.sheet.edit);
  turn(nextToLabel);
}

function edit(change) {
  if (editor.sheet && !isTurning && change(editor.sheet) !== false) edited();
}

function chooseClass(label) {
  if (label >= status.classes.length) return;
  editor.label = label;
  edit((sheet) => Boolean(sheet.selected) && sheet.replace(sheet.selected, { ...sheet.selected, label }));
}

function setClasses(names) {
  return attempt(async () => {
    status = await call("PUT", "classes", names).catch((error) => Promise.reject(new Error((notice = error.message))));
    notice = "";
  });
}

function renameClass(label) {
  const name = prompt("Rename the class", editor.classNames[label]);
  if (name !== null) setClasses(editor.classNames.with(label, name));
}

function setThreshold(value) {
  const sheet = editor.sheet;
  if (!sheet) return;
  sheet.threshold = clamp(value, 0.05, 0.95);
  thresholdShift = sheet.threshold - sheet.suggested;
}

function selectNext(step) {
  const { all, selected } = editor.sheet;
  all.sort((a, b) => a.corners[0] - b.corners[0]);
  editor.sheet.selected = all.at((all.indexOf(selected) + step) % all.length) ?? null;
}

const actions = {
  accept: () => finish("accept"),
  empty: () => finish("markEmpty"),
  skip: () => finish("skip"),
  previous: () => turn(() => Math.max(0, editor.sheet.id - 1)),
  next: () => turn(() => (editor.sheet.id + 1 < photos.length ? editor.sheet.id + 1 : nextToLabel())),
  undo: () => edit((sheet) => sheet.undo()),
  redo: () => edit((sheet) => sheet.redo()),
};
const remove = () => edit((sheet) => Boolean(sheet.selected) && sheet.replace(sheet.selected, null));
const draw = () => (editor.drawsNext = true);
const keys = {
  " ": actions.accept,
  enter: actions.accept,
  e: actions.empty,
  s: actions.skip,
  a: actions.previous,
  d: actions.next,
  f: actions.next,
  w: draw,
  n: draw,
  delete: remove,
  backspace: remove,
  escape: () => (editor.cancel(), (editor.sheet.selected = null)),
  tab: (event) => selectNext(event.shiftKey ? -1 : 1),
  h: () => (editor.hidesBoxes = !editor.hidesBoxes),
  "[": () => setThreshold(editor.sheet.threshold + 0.05),
  "]": () => setThreshold(editor.sheet.threshold - 0.05),
  0: () => editor.viewport.fit(),
  "+": () => editor.viewport.zoomBy(1.5),
  "=": () => editor.viewport.zoomBy(1.5),
  "-": () => editor.viewport.zoomBy(1 / 1.5),
  "ctrl+z": (event) => (event.shiftKey ? actions.redo() : actions.undo()),
  "ctrl+y": actions.redo,
};
for (const [key, step] of Object.entries(NUDGES)) {
  keys[key] = (event) => editor.nudge(step.map((pixels) => pixels * (event.shiftKey ? 10 : 1)));
}
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => chooseClass(digit - 1);

function onKey(event) {
  const withControl = (event.ctrlKey && !event.altKey) || event.metaKey;
  const handler = keys[(withControl ? "ctrl+" : "") + event.key.toLowerCase()];
  if (!handler || !editor.sheet || event.target === byId("new-class")) return;
  event.preventDefault();
  // A key that is held down must not accept photos that nobody has seen.
  const isVerdict = [actions.accept, actions.empty, actions.skip].includes(handler);
  if (isTurning || (event.repeat && isVerdict) || (editor.isDragging && event.key !== "Escape")) return;
  if (isVerdict && editor.hidesBoxes) editor.hidesBoxes = false;
  else handler(event);
  render();
}

function hint(sheet) {
  if (!status.classes.length) return "Add a class on the right, to begin.";
  if (isDone) return "That was the last photo. Stop the command with Ctrl+C, and train on your labels.";
  if (editor.hidesBoxes) return "The boxes are hidden. H shows them again.";
  return !status.accepted && !sheet?.all.length ? "Drag a box around each object. Then press Space." : "";
}

function render() {
  if (!status) return;
  const sheet = editor.sheet;
  editor.classNames = status.classes.map(({ name }) => name);
  if (sheet && !sheet.all.includes(sheet.selected)) sheet.selected = null;
  editor.render();
  showStatus(status);
  showClasses(status.classes, sheet?.selected?.label ?? editor.label, {
    choose: (label) => (chooseClass(label), render()),
    rename: renameClass,
  });
  showPhotos(photos, sheet?.id, (id) => turn(() => id));
  say("hint", hint(sheet));
  byId("saved").textContent = !saver.isDue ? "Saved" : byId("banner").hidden ? "Saving…" : "Not saved";
  if (!sheet) return;
  say("photo-name", sheet.name);
  Object.assign(byId("photo-status"), {
    textContent: photos[sheet.id].status,
    className: `badge ${photos[sheet.id].status}`,
  });
  say("proposal-count", sheet.proposals && sheet.labels.status !== "accepted" ? `${sheet.shown.length} dashed` : "");
  byId("threshold").value = sheet.threshold;
  byId("previous").disabled = sheet.id === 0;
  byId("undo").disabled = !sheet.canUndo;
  byId("redo").disabled = !sheet.canRedo;
}

/** Saves what is still due, and fetches the status. Proposals are fetched only while there are none, so none jumps. */
async function poll() {
  await attempt(async () => {
    await saver.flush();
    status = await call("GET", "status");
    const sheet = editor.sheet;
    if (sheet && !sheet.proposals && sheet.labels.status !== "accepted" && !isTurning) {
      propose(sheet, await call("GET", `photos/${sheet.id}`));
    }
  });
  setTimeout(poll, POLL_MILLISECONDS);
}

for (const [id, action] of Object.entries(actions))
  byId(id).onclick = (event) => (event.currentTarget.blur(), action());
byId("threshold").oninput = (event) => (setThreshold(Number(event.target.value)), render());
byId("add-class").onsubmit = async (event) => {
  event.preventDefault();
  const input = byId("new-class");
  await setClasses([...editor.classNames, input.value]);
  if (notice) return;
  editor.label = editor.classNames.length - 1;
  input.value = "";
  input.blur();
  render();
};
addEventListener("keydown", onKey);
addEventListener("beforeunload", (event) => saver.isDue && event.preventDefault());

await turn(async () => {
  photos = await claimTab();
  status = await call("GET", "status");
  return (await nextToLabel()) ?? (photos.length ? photos.length - 1 : null);
});
poll();
