// Formats numbers and durations.

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const rate = (perSecond) => `${figure.format(Math.round(perSecond * 10) / 10)}/s`;
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

const UNITS_MS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 };

/** In two units at most, and rounded up: whoever waits that long has waited enough. */
function duration(ms) {
  if (ms < 1000) return `${Math.ceil(ms)} ms`;
  const { d, h, min, s } = UNITS_MS;
  const stepMs = ms > d ? h : ms > 10 * min ? min : s;
  let leftMs = Math.ceil(ms / stepMs) * stepMs;
  const parts = [];
  for (const [unit, unitMs] of Object.entries(UNITS_MS)) {
    if (leftMs >= unitMs) parts.push(`${Math.floor(leftMs / unitMs)} ${unit}`);
    leftMs %= unitMs;
  }
  return parts.join(" ");
}

function ago(ms) {
  const found = Object.entries(UNITS_MS).find(([, unitMs]) => ms >= 2 * unitMs);
  return found ? `${Math.floor(ms / found[1])} ${found[0]} ago` : "just now";
}
