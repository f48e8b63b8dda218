// Whatever the proxy sends is written as text, never as markup. A poll updates elements in place,
// so that it neither takes the focus nor moves a button under the pointer.

const TOAST_MS = 6000;
const TOUCH_HOLD_MS = 3000;

const $ = (selector, within = document) => within.querySelector(selector);

let touchedAtMs = -Infinity;

for (const type of ["pointerdown", "pointermove"]) {
  $("#dashboard").addEventListener(type, (event) => {
    touchedAtMs = event.pointerType === "touch" ? performance.now() : -Infinity;
  });
}

/** Returns whether the pointer is on a button. Until it leaves, rows stay as they are. */
function isPointingAtButton() {
  if (performance.now() - touchedAtMs < TOUCH_HOLD_MS) return true;
  // On a touch screen, :hover stays with whatever was tapped last.
  return touchedAtMs === -Infinity && $(".rows li:hover button, #look-up button:hover") !== null;
}

/** Sets the text only if it differs, so that it stays selected and is not read out again. */
function write(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

function showVerdict(element, isGood, text) {
  write(element, `${isGood ? "✓" : "✕"} ${text}`);
  element.classList.toggle("good", isGood);
  element.classList.toggle("bad", !isGood);
}

const cloneTemplate = (name) => $(`#${name}-template`).content.firstElementChild.cloneNode(true);

/** Renders one child for each item, and reuses it for as long as the item's id is listed. */
function showList(list, template, items, idOf, fill) {
  const wanted = new Map(items.map((item) => [idOf(item), item]));
  if (!isPointingAtButton()) arrange(list, template, wanted);
  for (const child of list.children) {
    const item = wanted.get(child.dataset.id);
    child.classList.toggle("gone", !item);
    if (item) fill(child, item);
  }
}

/** Adds, removes and orders the children. The focused one is not moved, to keep its focus. */
function arrange(list, template, wanted) {
  const children = new Map([...list.children].map((child) => [child.dataset.id, child]));
  const focused = [...list.children].find((child) => child.contains(document.activeElement));
  for (const [id, child] of children) {
    if (!wanted.has(id) && child !== focused) child.remove();
  }
  let next = list.firstElementChild;
  for (const id of wanted.keys()) {
    const child = children.get(id) ?? cloneTemplate(template);
    child.dataset.id = id;
    if (next === focused && !wanted.has(focused.dataset.id)) next = next.nextElementSibling;
    if (child === focused) {
      const earlier = [];
      for (; next && next !== focused; next = next.nextElementSibling) earlier.push(next);
      focused.after(...earlier);
      next = focused.nextElementSibling;
    } else if (child === next) {
      next = next.nextElementSibling;
    } else {
      list.insertBefore(child, next);
    }
  }
}

let toastTimer;

function announce(text) {
  write($("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => write($("#toast"), ""), TOAST_MS);
}
