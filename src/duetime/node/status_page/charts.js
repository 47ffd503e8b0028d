// The charts. They are drawn in pixels, so that their text is the same size at any width.

const HATCHES = {
  degraded: "M0 3h6",
  late: "M0 0l6 6",
  refused: "M0 6l6-6",
  expired: "M0 0l6 6M0 6l6-6",
  blocked: "M3 0v6",
  invalid: "M2 3h2",
  cancelled: "M3 1v4",
  failed: "M0 3h6M3 0v6",
  peer: "M0 0l6 6",
  central: "M3 0v6",
  fallback: "M0 3h6",
  default: "M0 0l6 6M0 6l6-6",
};

function draw(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** Each outcome and each place has a hatching as well as a colour. */
function definePatterns(definitions) {
  for (const id of [...OUTCOMES, ...PLACES]) {
    const pattern = draw(definitions, "pattern", { id, width: 6, height: 6, patternUnits: "userSpaceOnUse" });
    draw(pattern, "rect", { width: 6, height: 6 }).style.fill = `var(--${id})`;
    if (HATCHES[id]) draw(pattern, "path", { class: "hatch", d: HATCHES[id] });
  }
}

/** Positions run from 0 to 1: rightwards, and upwards. */
class Plot {
  constructor(svg, description) {
    const { width, height } = svg.getBoundingClientRect();
    this.svg = svg;
    this.x = (position) => 46 + Math.max(position, 0) * Math.max(width - 48, 0);
    this.y = (position) => height - 20 - position * (height - 38);
    svg.replaceChildren();
    svg.setAttribute("aria-label", description);
  }

  text(x, y, anchor, text, attributes = {}) {
    draw(this.svg, "text", { x, y, "text-anchor": anchor, ...attributes }, text);
  }

  rule(position, kind) {
    draw(this.svg, "path", { class: kind, d: `M${this.x(0)} ${this.y(position)}H${this.x(1)}` });
  }

  level(position, label) {
    this.rule(position, "grid");
    this.text(this.x(0) - 6, this.y(position) + 4, "end", label);
  }

  below(position, anchor, label) {
    this.text(this.x(position), this.y(0) + 15, anchor, label);
  }

  /** Returns the position of a time. */
  timeAxis(nowS) {
    this.below(0, "start", `${HISTORY_S} s ago`);
    this.below(1, "end", "now");
    return (timeS) => 1 - (nowS - timeS) / HISTORY_S;
  }

  box(left, right, bottom, top) {
    const [start, end] = [left, right].map((position) => Math.round(this.x(position)));
    return `M${start} ${this.y(bottom)}V${this.y(top)}H${end}V${this.y(bottom)}z`;
  }

  empty(why) {
    this.rule(0, "grid");
    this.text(this.x(0.5), this.y(0.5), "middle", why);
  }
}

function roundedUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= number);
}

/** `countsIn` gives a step's count for each of `names`. */
function drawStack(svg, steps, nowS, names, countsIn, what) {
  const rates = steps.map((step) => countsIn(step).map((count) => count / (step.endS - step.startS)));
  const peak = Math.max(0, ...rates.map(sum));
  const plot = new Plot(svg, `${what} a second over the last minute, at most ${amount(peak)}`);
  const at = plot.timeAxis(nowS);
  if (!peak) return plot.empty(`No ${what.toLowerCase()} seen in this minute`);

  const top = roundedUp(peak);
  for (const position of [0, 0.5, 1]) plot.level(position, SHORT.format(position * top));
  names.forEach((name, layer) => {
    const boxes = steps.map((step, index) => {
      const height = (end) => sum(rates[index].slice(0, end)) / top;
      if (!rates[index][layer]) return "";
      return plot.box(at(step.startS), at(step.endS), height(layer), height(layer + 1));
    });
    const d = boxes.join("");
    if (d) draw(svg, "path", { class: `mark ${name}`, fill: `url(#${name})`, d });
  });
}

const drawOutcomes = (svg, steps, nowS) =>
  drawStack(svg, steps, nowS, OUTCOMES, (step) => step.outcomes, "Requests");
const drawPlaces = (svg, steps, nowS) => drawStack(svg, steps, nowS, PLACES, byPlace, "Answers");

/** The scale is logarithmic, since a deadline is often a hundred times the latency. */
function drawLatency(svg, steps, nowS, bounds, deadlineNs) {
  const series = (share) => steps.map((step) => percentile(step.latency, bounds, share));
  const lines = { p50: series(0.5), p99: series(0.99) };
  const values = [...lines.p50, ...lines.p99].filter((value) => value > 0);
  const worst = values.length ? Math.max(...values) : NaN;
  const plot = new Plot(svg, `Latency over the last minute, with a p99 of at most about ${duration(worst)}`);
  const at = plot.timeAxis(nowS);
  if (!values.length) return plot.empty("No answers seen in this minute");

  if (deadlineNs) values.push(deadlineNs);
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.max(Math.ceil(Math.log10(Math.max(...values))), low + 1);
  const height = (ns) => (Math.log10(ns) - low) / (high - low);
  for (let power = low; power <= high; power++) plot.level(height(10 ** power), duration(10 ** power));
  for (const [name, line] of Object.entries(lines)) {
    const pieces = steps.map((step, index) => {
      if (!line[index]) return "";
      const joins = line[index - 1] && steps[index - 1].endS === step.startS;
      const y = plot.y(height(line[index]));
      return `${joins ? "" : `M${plot.x(at(step.startS))} ${y}`}L${plot.x(at(step.endS))} ${y}`;
    });
    draw(svg, "path", { class: `mark ${name}`, d: pieces.join("") });
  }
  if (deadlineNs) {
    const label = `deadline ${duration(deadlineNs, 3)}`;
    plot.rule(height(deadlineNs), "deadline");
    plot.text(plot.x(0) + 2, plot.y(height(deadlineNs)) - 4, "start", label, { class: "deadline-label" });
  }
}

function drawBatches(svg, counts, bounds) {
  const shown = Math.max(counts.findLastIndex(Boolean) + 1, 6);
  const bars = counts.slice(0, shown).map((count, index) => {
    const [first, last] = [(bounds[index - 1] ?? 0) + 1, bounds[index]];
    const range = !last ? "more" : first === last ? `${last}` : `${first}–${last}`;
    return { share: count / sum(counts), range, label: shown > 7 && last ? `${last}` : range };
  });
  const words = bars.filter((bar) => bar.share).map((bar) => `${bar.range}: ${percent(bar.share)}`);
  const plot = new Plot(svg, `Share of batches by their rows. ${words.join(", ")}`);
  if (!words.length) return plot.empty("No batch has run");

  for (const position of [0, 0.5, 1]) plot.level(position, `${100 * position}%`);
  bars.forEach(({ share, label }, index) => {
    const middle = (index + 0.5) / shown;
    plot.below(middle, "middle", label);
    if (!share) return;
    const d = plot.box(middle - 0.35 / shown, middle + 0.35 / shown, 0, Math.max(share, 0.01));
    const figure = `${share < 0.01 ? "<1" : Math.round(100 * share)}${shown > 8 ? "" : "%"}`;
    draw(svg, "path", { class: "mark batch", d });
    plot.text(plot.x(middle), plot.y(share) - 5, "middle", figure);
  });
}
