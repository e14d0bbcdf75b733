// Draws boxes over the photo: the user's with a solid line, and proposals with a dashed one.

import { isProposal } from "./sheet.js";

const LEAST_CAPTIONED_WIDTH = 40;
const MOST_CAPTIONS = 40;

// As in Boxwright's pictures: steps of the golden ratio keep neighbouring classes apart.
export const classColour = (label) => `hsl(${360 * ((0.33 + label * 0.618) % 1)} 100% 62.5%)`;

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Returns the shapes for these boxes. `selected` gets handles. */
export function drawBoxes(boxes, selected, viewport, classNames) {
  return boxes.map((box) => {
    const [x, y, right, bottom] = viewport.toStage(box.corners);
    const frame = { x, y, width: right - x, height: bottom - y };
    const kind = `${isProposal(box) ? "proposal" : "box"}${box === selected ? " selected" : ""}`;
    const group = shape("g", { class: kind, color: classColour(box.label) });
    group.append(shape("rect", { ...frame, class: "shadow" }), shape("rect", frame));
    if (box === selected || (boxes.length <= MOST_CAPTIONS && frame.width >= LEAST_CAPTIONED_WIDTH)) {
      const score = isProposal(box) ? ` ${Math.round(100 * box.score)} %` : "";
      group.append(shape("text", { x, y: Math.max(12, y - 5) }, classNames[box.label] + score));
    }
    for (const cx of box === selected ? [x, right] : []) {
      group.append(...[y, bottom].map((cy) => shape("circle", { cx, cy, r: 4 })));
    }
    return group;
  });
}

/** Returns the shapes for a suspect: the box in doubt, and the dashed one that the model suggests. */
export function drawSuspect({ box, suggestion }, viewport, classNames) {
  const parts = { doubted: box, suggested: suggestion };
  return Object.entries(parts).flatMap(([kind, own]) => {
    if (!own) return [];
    const [x, y, right, bottom] = viewport.toStage(own.corners);
    const frame = { x, y, width: right - x, height: bottom - y };
    const caption = shape("text", { x, y: kind === "doubted" ? y - 6 : bottom + 15 }, classNames[own.label]);
    return shape("g", { class: kind }, shape("rect", { ...frame, class: "shadow" }), shape("rect", frame), caption);
  });
}

/** Returns the cross that helps to start a box at an object's edges. */
export function drawGuides([x, y]) {
  return [shape("line", { x1: x, x2: x, y2: "100%" }), shape("line", { y1: y, y2: y, x2: "100%" })];
}
