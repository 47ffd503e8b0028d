// What the card of a model and the card of a pipeline have in common.

const OPEN_AT_FIRST = 3; // cards
const FILTER_FROM = 7; // cards

const opensAtFirst = (index, count) => count < FILTER_FROM || index < OPEN_AT_FIRST;

function showSummary(parts, live, total, bounds) {
  const p99 = percentile(live.latency, bounds, 0.99);
  writeShare(parts.share, live);
  writeDegraded(parts.degraded, live);
  write(parts.rate, amount(live.rate));
  write(parts.p99, p99 ? `≈${duration(p99)}` : DASH);
  write(parts.total, amount(sum(total.outcomes)));
}

function showHistory(parts, steps, total, nowS, bounds, deadlineNs) {
  drawOutcomes(parts.outcomeChart, steps, nowS);
  const recent = added(steps);
  const seen = OUTCOMES.filter((_, index) => !index || total.outcomes[index] || recent.outcomes[index]);
  repeat(parts.outcomes, "outcome-template", seen).forEach((item, index) => {
    const name = seen[index];
    item.swatch.setAttribute("fill", `url(#${name})`);
    write(item.label, `${name.replace("_", " ")} ${amount(total.outcomes[OUTCOMES.indexOf(name)])}`);
  });

  drawLatency(parts.latencyChart, steps, nowS, bounds, deadlineNs);
  const [p50, p99] = [0.5, 0.99].map((share) => duration(percentile(total.latency, bounds, share)));
  write(parts.latencyTotals, sum(total.latency) ? `Since start: p99 ${p99}, p50 ${p50}` : "");
}

for (const card of ["model-template", "pipeline-template"]) {
  byId(card).content.querySelector(".charts").prepend(byId("charts-template").content.cloneNode(true));
}
