// From a key's event to its name, under any keyboard layout.

const BY_PLACE = { BracketLeft: "[", BracketRight: "]" };

/** Returns a name such as "e", "3" or "ctrl+z"; or nothing where the key belongs to the browser or to a control. */
export function keyName(event) {
  const { target, key, code } = event;
  const isTyping = target.matches("input:not([type=range]), select");
  const worksControl = target.matches("button, input") && /^( |Enter)$/.test(key);
  const movesSlider = target.matches("input") && key.startsWith("Arrow");
  // AltGr, and a Mac's Option key, give brackets in many layouts.
  if (isTyping || worksControl || movesSlider || (event.altKey && !"[]".includes(key))) return null;
  const isLatin = /^[\x20-\x7e]+$/.test(key);
  const place = BY_PLACE[code] ?? code.match(/^(?:Key|Digit)(.)$/)?.[1];
  // A French keyboard has signs on the digits' keys, and a Russian one other letters.
  const goesByPlace = place && (!isLatin || (code.startsWith("Digit") && !event.shiftKey && !"[]".includes(key)));
  const withControl = (event.ctrlKey && !event.altKey) || event.metaKey;
  return (withControl ? "ctrl+" : "") + (goesByPlace ? place : key).toLowerCase();
}

const KEYS_BY_ACTION = {
  accept: [" ", "enter"],
  empty: ["e"],
  skip: ["s"],
  agree: ["y"],
  reject: ["x"],
  "review-next": ["r"],
  grid: ["g"],
  previous: ["a"],
  next: ["d", "f"],
  draw: ["w", "n"],
  remove: ["delete", "backspace"],
  cancel: ["escape"],
  selectNext: ["tab"],
  hide: ["h"],
  fewer: ["["],
  more: ["]"],
  "zoom-fit": ["0"],
  "zoom-in": ["+", "="],
  "zoom-out": ["-"],
  travel: ["ctrl+z"],
  redo: ["ctrl+y"],
};
const NUDGES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

/** Returns each key's handler, by the name that `keyName` gives. */
export function bindKeys(actions) {
  const handlers = {};
  for (const [action, keys] of Object.entries(KEYS_BY_ACTION)) {
    for (const key of keys) handlers[key] = actions[action];
  }
  for (const [key, step] of Object.entries(NUDGES)) {
    handlers[key] = (event) => actions.nudge(step.map((pixels) => pixels * (event.shiftKey ? 10 : 1)));
  }
  for (let label = 0; label < 9; label++) handlers[label + 1] = () => actions.classify(label);
  return handlers;
}
