// Joins the stage, the grid, the sidebar, the keys and the server.

import { Saver, call, claimTab } from "./api.js";
import { Editor } from "./editor.js";
import { byId, say } from "./elements.js";
import { Grid } from "./grid.js";
import { History } from "./history.js";
import { bindKeys, keyName } from "./keys.js";
import { PhotoList } from "./photolist.js";
import { Sheet } from "./sheet.js";
import { showBoxes, showClasses, showStatus, showSuspect } from "./sidebar.js";
import { clamp } from "./viewport.js";

const POLL_MILLISECONDS = 1000;
const SECONDS_FOR_A_CHANGE = 600; // of every box of a class

const image = byId("photo");
let status = null;
let thresholdShift = 0; // the user's, from the threshold that the server suggests
let isBusy = false; // with turning to another photo, or the like
let isPaused = false; // since the server could not keep an edit
let isDone = false;
let isIdle = true; // until the first key or click. The first suspect may then take the stage
let notice = ""; // stays until the next edit or photo, unlike a failure that the next answer ends

const history = new History();
const editor = new Editor(byId("stage"), { onEdit: save, onSelect: render, onDetail: loadDetail });
const list = new PhotoList((id) => turn(() => id));
const grid = new Grid({ onChange: changeMany, onOpen: openBox });
const saver = new Saver((id, labels, newStatus) => {
  list.update(id, labels);
  status = newStatus;
});

/** Runs a step that needs the server, and shows whether it failed. */
async function attempt(step) {
  try {
    await step();
    isPaused = false;
    say("banner", notice);
  } catch (error) {
    isPaused = Boolean(error.pauses);
    say("banner", (saver.isDue ? "Your last change is not saved. " : "") + error.message);
  }
  render();
}

/** Runs a step once all is saved. Until it ends, keys and the stage do nothing. */
async function exclusively(step) {
  if (isBusy) return;
  isBusy = byId("stage").inert = true;
  editor.cancel();
  await attempt(() => saver.flush().then(step));
  isBusy = false;
  render();
}

function save() {
  notice = "";
  editor.suspect = null; // whoever edits by hand may have mended it already
  saver.set(editor.sheet, editor.classNames);
  render();
  return attempt(() => saver.flush());
}

/** Goes to the photo whose id `choose` gives. */
const turn = (choose) =>
  exclusively(async () => {
    const id = await choose();
    isDone = id === null;
    if (!isDone) await open(id);
  });

async function open(id, { closesGrid = true } = {}) {
  const picture = Object.assign(new Image(), { src: `photos/${id}.jpg?${performance.timeOrigin}` });
  const decoding = picture.decode().catch(() => {});
  const content = await call("GET", `photos/${id}`);
  const sheet = new Sheet(id, content, ({ labels }, before) => history.add({ id, before, after: labels }));
  propose(sheet, content, false);
  await decoding;
  notice = picture.naturalWidth ? "" : `${sheet.name} can no longer be read. Restore it, or skip it.`;
  image.src = picture.src;
  await image.decode().catch(() => {});
  Object.assign(editor, { sheet, suspect: null });
  editor.viewport.fit();
  list.update(id, sheet.labels);
  if (closesGrid) grid.close();
}

function propose(sheet, { proposals, threshold }, isLate) {
  sheet.propose(proposals, isLate);
  // Renewed proposals keep the threshold, or it would bring boxes that need a moment to be seen too.
  if (isLate && sheet.suggested && sheet.shown.length) return;
  Object.assign(sheet, { suggested: threshold, threshold: clamp(threshold + thresholdShift, 0.05, 0.95) });
}

async function loadDetail() {
  const sheet = editor.sheet;
  if (!sheet || isBusy || loadDetail.asked === image.src || image.src.endsWith("&full")) return;
  const picture = Object.assign(new Image(), { src: `${(loadDetail.asked = image.src)}&full` });
  await picture.decode().catch(() => {});
  if (editor.sheet === sheet && !isBusy && picture.naturalWidth) image.src = picture.src;
  loadDetail.asked = null;
}

const nextToLabel = async () => (await call("POST", "next", { after: editor.sheet?.id })).id;

/** The next in the list; but where that has never been opened, the server knows a better one. */
function following() {
  const id = list.neighbour(editor.sheet.id, 1);
  return list.isFiltered || (id !== null && list.photos[id].status !== "new") ? id : nextToLabel();
}

const mayEdit = () => editor.sheet && !isBusy && !isPaused && grid.label === null;

function edit(change) {
  if (mayEdit() && change(editor.sheet) !== false) save();
}

/** Applies a verdict on the photo, and goes on to the next one. What is hidden is shown first instead. */
function finish(verdict) {
  if (!mayEdit()) return;
  if (editor.hidesBoxes) return void (editor.hidesBoxes = false);
  const wasAccepted = editor.sheet.labels.status === "accepted";
  editor.sheet[verdict]();
  saver.set(editor.sheet, editor.classNames);
  turn(async () => (wasAccepted || list.isFiltered ? following() : nextToLabel()));
}

async function openSuspect() {
  const [suspect] = status.review.suspects;
  if (!suspect) return void (editor.suspect = null);
  await open(suspect.id);
  Object.assign(editor, { suspect, hidesBoxes: false });
  editor.viewport.zoomTo([suspect.box, suspect.suggestion].filter(Boolean).map(({ corners }) => corners));
}

function settle(isRight) {
  if (!(mayEdit() && editor.suspect)) return;
  editor.sheet.settle(editor.suspect, isRight);
  saver.set(editor.sheet, editor.classNames);
  exclusively(openSuspect);
}

function openBox(id, place, corners) {
  return exclusively(async () => {
    await open(id);
    editor.sheet.selected = editor.sheet.labels.boxes[place];
    editor.viewport.zoomTo([corners]);
  });
}

function changeMany(change) {
  return exclusively(async () => {
    await afterMany(await call("POST", "changes", change, SECONDS_FOR_A_CHANGE));
    history.add({ change });
  });
}

async function afterMany(answer) {
  status = answer.status;
  list.set(answer.photos);
  if (status.classes[editor.label].isGone) editor.label = Math.max(0, status.classes.findIndex((each) => !each.isGone));
  await open(editor.sheet.id, { closesGrid: grid.label !== null && status.classes[grid.label].isGone });
  if (grid.label !== null) await grid.open(grid.label);
}

/** Undoes or redoes a step, on whichever photo it was. */
function travel(isUndo) {
  if (isPaused) return;
  const apply = async ({ id, before, after, change }) => {
    if (change) return afterMany(await call(isUndo ? "DELETE" : "POST", "changes", change, SECONDS_FOR_A_CHANGE));
    if (id !== editor.sheet.id || grid.label !== null) await open(id);
    Object.assign(editor.sheet, { labels: isUndo ? before : after, selected: null, isTouched: true });
    saver.set(editor.sheet, editor.classNames);
  };
  // In turn, so that a quick second press is not lost.
  const step = () => exclusively(() => (isUndo ? history.undo(apply) : history.redo(apply)).then(() => saver.flush()));
  travel.last = (travel.last ?? Promise.resolve()).then(step);
}

function chooseClass(label) {
  if (!status.classes[label] || status.classes[label].isGone) return;
  editor.label = label;
  edit((sheet) => Boolean(sheet.selected) && sheet.replace(sheet.selected, { ...sheet.selected, label }));
}

function setClasses(names) {
  return attempt(async () => {
    status = await call("PUT", "classes", names).catch((error) => Promise.reject(((notice = error.message), error)));
    notice = "";
  });
}

function renameClass(label) {
  const name = prompt("Rename the class", editor.classNames[label]);
  if (name !== null) setClasses(editor.classNames.with(label, name));
}

function setThreshold(value) {
  editor.sheet.threshold = clamp(value, 0.05, 0.95);
  thresholdShift = editor.sheet.threshold - editor.sheet.suggested;
}

/** Selects the next box from the left. After the last, Tab goes on to the page's controls. */
function selectNext(event) {
  const all = editor.sheet.all.toSorted((a, b) => (a.corners[0] - b.corners[0]) * (event.shiftKey ? -1 : 1));
  if (event.target !== document.body || grid.label !== null) return false;
  editor.sheet.selected = all[all.indexOf(editor.sheet.selected) + 1] ?? null;
  return editor.sheet.selected !== null;
}

const openGrid = (label) => status.classes[label] && exclusively(() => grid.open(label));
const actions = {
  accept: () => finish("accept"),
  empty: () => finish("markEmpty"),
  skip: () => finish("skip"),
  agree: () => settle(true),
  reject: () => settle(false),
  "review-next": () => exclusively(openSuspect),
  previous: () => turn(() => list.neighbour(editor.sheet.id, -1) ?? editor.sheet.id),
  next: () => turn(following),
  undo: () => travel(true),
  redo: () => travel(false),
  "zoom-in": () => editor.viewport.zoomBy(1.5),
  "zoom-out": () => editor.viewport.zoomBy(1 / 1.5),
  "zoom-fit": () => editor.viewport.fit(),
  "close-grid": () => grid.close(),
};
const removeSelected = () => edit((sheet) => Boolean(sheet.selected) && sheet.replace(sheet.selected, null));
const keys = bindKeys({
  ...actions,
  grid: () => (grid.label === null ? openGrid(editor.sheet.selected?.label ?? editor.label) : grid.close()),
  draw: () => (editor.drawsNext = true),
  remove: () => void (grid.label === null ? removeSelected() : grid.remove()),
  cancel: () => (editor.cancel(), grid.close(), document.activeElement.blur(), (editor.sheet.selected = null)),
  selectNext,
  hide: () => void (editor.hidesBoxes = !editor.hidesBoxes),
  fewer: () => setThreshold(editor.sheet.threshold + 0.05),
  more: () => setThreshold(editor.sheet.threshold - 0.05),
  travel: (event) => travel(!event.shiftKey),
  nudge: (step) => mayEdit() && editor.nudge(step),
  classify: (label) => void (grid.label === null ? chooseClass(label) : grid.reclassify(label)),
});
const verdicts = [actions.accept, actions.empty, actions.skip, actions.agree, actions.reject];

/** A handler that returns false leaves the key to the browser. */
function onKey(event) {
  const name = keyName(event);
  if (!keys[name] || !editor.sheet) return;
  // A key that is held down must not accept photos that nobody has seen.
  const isHeld = event.repeat && verdicts.includes(keys[name]);
  const isOff = (isBusy && !name.startsWith("ctrl+")) || isHeld || (editor.isDragging && name !== "escape");
  if (isOff || keys[name](event) !== false) event.preventDefault();
  render();
}

function hint(sheet) {
  if (!status.classes.length) return "Add a class on the right, to begin.";
  if (isDone) return "That was the last photo. Stop the command with Ctrl+C, and train on your labels.";
  if (editor.hidesBoxes) return "The boxes are hidden. H shows them again.";
  if (sheet && !sheet.proposals && sheet.labels.status === "open" && status.model.proposes) return "Proposals are to come.";
  return !status.accepted && !sheet?.all.length ? "Drag a box around each object. Then press Space." : "";
}

function render() {
  if (!status) return;
  const sheet = editor.sheet;
  const classNames = (editor.classNames = status.classes.map(({ name }) => name));
  const classChoices = [...classNames.entries()].filter(([label]) => !status.classes[label].isGone);
  if (sheet && !sheet.all.includes(sheet.selected)) sheet.selected = null;
  byId("stage").inert = isBusy || isPaused || grid.label !== null;
  editor.render();
  grid.render(classNames, classChoices);
  list.render(sheet?.id, classChoices);
  showStatus(status);
  showSuspect(status, grid.label === null && editor.suspect, classNames);
  const choose = (label) => (grid.label === null ? (chooseClass(label), render()) : openGrid(label));
  const current = grid.label ?? sheet?.selected?.label ?? editor.label;
  showClasses(status.classes, current, { choose, rename: renameClass, openGrid });
  say("hint", hint(sheet));
  byId("saved").textContent = !saver.isDue ? "Saved" : byId("banner").hidden ? "Saving…" : "Not saved";
  if (!sheet) return;
  showBoxes(sheet, classNames, (place) => ((sheet.selected = sheet.all[place]), render()));
  const photo = list.photos[sheet.id];
  say("photo-name", sheet.name);
  say("photo-split", photo.status === "accepted" && byId("filter-split").length > 2 ? photo.split : "");
  Object.assign(byId("photo-status"), { textContent: photo.status, className: `badge ${photo.status}` });
  say("proposal-count", sheet.proposals && sheet.labels.status !== "accepted" ? `${sheet.shown.length} dashed` : "");
  byId("threshold").value = sheet.threshold;
  for (const id of ["accept", "empty", "skip"]) byId(id).disabled = isPaused || grid.label !== null;
  byId("undo").disabled = !history.canUndo;
  byId("redo").disabled = !history.canRedo;
}

/** Saves what is still due, and fetches the status. Proposals are renewed only on a photo that the user has left be. */
async function poll() {
  await attempt(async () => {
    await saver.flush();
    const [before, fresh] = [status, await call("GET", "status")];
    if (status === before) status = fresh; // or else a save has brought a newer one
    const sheet = editor.sheet;
    const isLeftBe = () => !(sheet.isTouched || sheet.selected || editor.isDragging);
    const wantsProposals = () => sheet && sheet.labels.status !== "accepted" && !isBusy && (!sheet.proposals || isLeftBe());
    const content = wantsProposals() && (await call("GET", `photos/${sheet.id}`));
    if (content && wantsProposals()) propose(sheet, content, true);
  });
  if (isIdle && !editor.suspect && status?.review.suspects.length) exclusively(openSuspect);
  setTimeout(poll, POLL_MILLISECONDS);
}

for (const [id, action] of Object.entries(actions)) {
  // The second click of a double click would judge the next photo unseen.
  byId(id).onclick = (event) => editor.sheet && !(event.detail > 1 && verdicts.includes(action)) && (action(), render());
}
byId("threshold").oninput = (event) => editor.sheet && (setThreshold(Number(event.target.value)), render());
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
byId("new-class").oninput = () => (notice = "");
// A control that the mouse has used gives the keys back, so that Space accepts the photo and does not click it again.
addEventListener("click", (event) => event.detail && document.activeElement.matches("button") && document.activeElement.blur());
addEventListener("keydown", onKey);
for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => (isIdle = false));

await exclusively(async () => {
  const photos = await claimTab();
  status = await call("GET", "status");
  let failure = "";
  const afterSaving = await saver.saveHeld(status.dataset.path).catch((error) => void (failure = error.message));
  list.set(afterSaving ?? photos);
  await open((await nextToLabel()) ?? 0);
  notice ||= failure;
});
poll();
