export const $ = (id) => document.getElementById(id);

// Names and captions only ever enter the page as text.
export function button(text, onclick) {
  return Object.assign(document.createElement("button"), { textContent: text, onclick });
}

export function mark(elements, attribute, chosen) {
  for (const element of elements) element.setAttribute(attribute, element === chosen);
}

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}
