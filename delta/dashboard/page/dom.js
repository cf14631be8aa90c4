// Functions that build and update HTML elements. Text enters the page only as text nodes, so the
// name of a channel or a run is never taken for markup.

/** Return a new element with the given properties and children, which are elements or text. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Return a new table. Each of the `rows` is an array of its cells' texts. */
export function createTable(headings, rows) {
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement("tbody", {}, ...rows.map((cells) => createRow("td", cells)));
  return createElement("table", {}, head, body);
}

/**
 * Replace an element's children with those from `createChildren`, if `data` has changed.
 *
 * Otherwise the children stay, because replacing one under the mouse would lose a click on it.
 */
export function updateChildren(parent, data, createChildren) {
  const json = JSON.stringify(data);
  if (parent.shownJson !== json) parent.replaceChildren(...createChildren());
  parent.shownJson = json;
}

/** Show a message in an element, or hide the element if there is no message. */
export function showMessage(element, message) {
  element.textContent = message ?? "";
  element.hidden = !message;
}
