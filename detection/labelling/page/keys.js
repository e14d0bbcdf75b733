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
