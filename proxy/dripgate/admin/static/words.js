// Formats numbers and durations.

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const rate = (perSecond) => `${figure.format(Math.round(perSecond * 10) / 10)}/s`;
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

function duration(ms) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, unitMs] = units.find(([, each]) => ms >= 2 * each) ?? ["ms", 1];
  return `${Math.round(ms / unitMs)} ${unit}`;
}
