// Whatever the proxy sends is written as text, never as markup. A poll updates elements in place,
// so that it neither takes the focus nor moves a button under the pointer.

const TOAST_MS = 6000;
const TOAST_MS_PER_CHARACTER = 60;
const HOLD_MS = 3000;

const $ = (selector, within = document) => within.querySelector(selector);

// The list in which the pointer last moved, and when.
let pointed = { list: null, atMs: 0 };

for (const type of ["pointerdown", "pointermove"]) {
  document.addEventListener(type, (event) => {
    pointed = { list: event.target.closest?.(".rows"), atMs: performance.now() };
  });
}

/** Whether a pointer is moving in this list. Its rows then keep their places, and still update. */
const isHeld = (list) => performance.now() - pointed.atMs < HOLD_MS && list.contains(pointed.list);

function releaseHold() {
  pointed.list = null;
}

/** Sets the text only if it differs, so that it stays selected and is not read out again. */
function write(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

const MARKS = { good: "✓ ", bad: "✕ ", slow: "◔ ", trial: "◇ ", plain: "" };

/** Each tone has a mark as well as a colour. */
function showVerdict(element, tone, text) {
  write(element, MARKS[tone] + text);
  for (const each of Object.keys(MARKS)) element.classList.toggle(each, each === tone);
}

const cloneTemplate = (name) => $(`#${name}-template`).content.firstElementChild.cloneNode(true);

/** Renders one child for each item, and reuses it for as long as the item's id is listed. */
function showList(list, template, items, idOf, fill) {
  const wanted = new Map(items.map((item) => [idOf(item), item]));
  if (!isHeld(list)) arrange(list, template, wanted);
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
  const lengthMs = Math.max(TOAST_MS, text.length * TOAST_MS_PER_CHARACTER);
  toastTimer = setTimeout(() => write($("#toast"), ""), lengthMs);
}

function onSubmit(form, act) {
  form.onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}
