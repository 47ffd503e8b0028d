// Elements are kept and updated, so focus and selection outlive a refresh.
// Names, reasons and problems are other people's text: they only ever go into textContent.

const GOOD_SHARE = 0.99;

const byId = (id) => document.getElementById(id);
const counted = (count, one, many = `${one}s`) => `${amount(count)} ${count === 1 ? one : many}`;

function partsOf(root) {
  const parts = [...root.querySelectorAll("[data-is]")].map((part) => [part.dataset.is, part]);
  return { root, ...Object.fromEntries(parts) };
}

function write(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  for (const each of ["good", "warn", "bad"]) element.classList.toggle(each, each === tone);
}

function writeShare(element, counts) {
  const share = onTimeShare(counts);
  // A check that says no is doing its job.
  write(element, percent(share), share + blockedShare(counts) < GOOD_SHARE && "warn");
}

function writeDegraded(element, counts) {
  const share = degradedShare(counts);
  write(element, percent(share), share > 0 && "warn");
}

const copies = new WeakMap();

/** Keeps one copy of a template in `parent` for each key, in order. Returns their parts. */
function repeat(parent, template, keys) {
  const before = copies.get(parent) ?? new Map();
  const copy = () => partsOf(byId(template).content.firstElementChild.cloneNode(true));
  const now = new Map(keys.map((key) => [key, before.get(key) ?? copy()]));
  copies.set(parent, now);
  for (const [key, parts] of before) if (!now.has(key)) parts.root.remove();
  let next = null;
  for (const { root } of [...now.values()].reverse()) {
    if (root.parentNode !== parent || root.nextSibling !== next) parent.insertBefore(root, next);
    next = root;
  }
  return [...now.values()];
}
