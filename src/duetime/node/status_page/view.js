// Puts a snapshot's node and models on the page.

function showNode(snapshot, timeline) {
  const { workers, workers_needed: needed, restarts } = snapshot;
  const parts = partsOf(byId("node"));
  const [pipelines, all] = [snapshot.versions.filter(isPipeline), timeline.live()];
  const liveStage = (pipeline, stage) => timeline.liveStage(pipeline, stage);
  const live = withoutStages(all, pipelines, ({ name }) => timeline.live(name), liveStage);
  const ever = added(snapshot.versions.map(countsOf));
  const total = withoutStages(ever, pipelines, countsOf, (_, stage) => countsOfStage(stage));
  write(byId("node-name"), snapshot.node);
  write(byId("release"), snapshot.release);
  writeShare(parts.share, live);
  write(parts.totalShare, `${percent(onTimeShare(total))} of all offered since start`);
  const isRouted = snapshot.upstreams.length > 0 || hasRoutes(ever);
  byId("figures").classList.toggle("routed", isRouted);
  byId("figures").classList.toggle("degrades", isRouted || pipelines.length > 0);
  writeDegraded(parts.degraded, live);
  write(parts.totalDegraded, `${percent(degradedShare(total))} since start`);
  write(parts.rate, amount(sum(live.outcomes) / all.seconds));
  write(parts.total, `${counted(sum(total.outcomes), "request")} since start`);
  write(parts.workers, `${workers.length}`);
  const restarted = restarts ? `; ${counted(restarts, "restart")}` : "";
  write(parts.needed, `${needed} needed for this load${restarted}`, needed > workers.length && "warn");

  const resources = [...new Set(workers.flatMap((worker) => Object.keys(worker.utilisation)))];
  const ofStages = resources.filter((name) => name.includes("/"));
  showResources(parts.utilisation, resources.filter((name) => !ofStages.includes(name)), workers);
  showResources(parts.stageUtilisation, ofStages, workers);
  parts.builtIn.hidden = !ofStages.length;
}

function showResources(parent, resources, workers) {
  repeat(parent, "resource-template", resources).forEach((row, index) => {
    const shares = workers.map((worker) => worker.utilisation[resources[index]]).filter(Number.isFinite);
    const rounded = (share) => `${Math.round(100 * share)}%`;
    const mean = rounded(sum(shares) / shares.length);
    write(row.name, resources[index]);
    write(row.busy, mean);
    row.bar.style.width = mean;
    row.root.title = `By worker: ${shares.map(rounded).join(", ")}`;
  });
}

function showModels(snapshot, timeline) {
  const models = new Map();
  for (const each of snapshot.versions.filter((version) => !isPipeline(version))) {
    models.set(each.name, [...(models.get(each.name) ?? []), each]);
  }
  const [names, filter] = [[...models.keys()], byId("filter")];
  filter.hidden = names.length < FILTER_FROM && !filter.value;
  const matching = new Set(names.filter((name) => name.toLowerCase().includes(filter.value.toLowerCase())));
  const faulty = [...models.values()].filter((versions) => versions.some(hasFault)).length;
  const count = filter.value ? `${matching.size} of ${names.length}` : `${names.length}`;
  write(byId("model-count"), faulty ? `${count} (${faulty} with a fault)` : count);
  byId("no-models").hidden = matching.size > 0;
  const none = snapshot.upstreams.length
    ? "This node has no models, and no upstream has listed one that it may use."
    : "This node has no models. Give duetime serve a model file, or put one in its repository.";
  write(byId("no-models"), names.length ? "No model's name matches the filter." : none);

  repeat(byId("models"), "model-template", names).forEach((parts, index) => {
    const name = names[index];
    if (!parts.name.textContent) parts.root.open = opensAtFirst(index, names.length);
    parts.root.hidden = !matching.has(name);
    showModel(parts, name, models.get(name), snapshot, timeline);
  });
}

const hasFault = (version) => version.wanted && version.reason !== "";

function stateOf(versions) {
  const any = (state) => versions.some((version) => version.state === state);
  if (any("READY")) return versions.some(hasFault) ? ["Serving, with a fault", "warn"] : ["Serving", "good"];
  if (any("LOADING")) return ["Loading"];
  const isPassedOn = versions.some((version) => !version.remote && version.routes.length);
  return versions.some(hasFault) ? [isPassedOn ? "Not served here" : "Not served", "bad"] : ["Unloaded"];
}

function showModel(parts, name, versions, snapshot, timeline) {
  const total = added(versions.map(countsOf));
  write(parts.name, name);
  write(parts.state, ...stateOf(versions));
  showSummary(parts, timeline.live(name), total, snapshot.latency_bounds_ns);
  if (!parts.root.open || parts.root.hidden) return;

  showVersions(parts.root.querySelector("table"), versions, timeline);
  parts.charts.hidden = !sum(total.outcomes) && !versions.some((version) => version.state === "READY");
  if (!parts.charts.hidden) showCharts(parts, versions, total, snapshot, timeline);
  parts.places.hidden = !hasRoutes(total);
  if (hasRoutes(total)) showPlaces(parts.places, timeline.steps(HISTORY_S, name), total, timeline.nowS);
}

function showVersions(table, versions, timeline) {
  // A repository may hold many old versions, and one row does for them all.
  const idle = versions.filter((version) => !version.wanted && !version.remote).reverse();
  const rows = [...versions.filter((version) => version.wanted).reverse(), ...idle.slice(0, 1)];
  const others = idle.slice(1).map((each) => each.version);
  const keys = rows.map((each) => each.version);
  repeat(table, "version-template", keys).forEach((parts, index) => {
    const version = rows[index];
    const [live, serves] = [timeline.live(version.name, version.version), version.state === "READY"];
    const [runsHere, answers] = [serves && !version.remote, serves || live.rate > 0];
    const notHere = version.remote ? DASH : "";
    write(parts.version, version.version || (version.remote ? "unnamed" : DASH));
    write(parts.state, ...(serves ? ["Serving", hasFault(version) ? "warn" : "good"] : stateOf([version])));
    write(parts.role, version.role);
    write(parts.traffic, runsHere ? `${Number((100 * version.share).toFixed(2))}%` : notHere);
    write(parts.rate, answers ? amount(live.rate) : "");
    write(parts.deadline, !serves ? "" : version.budget_ns ? duration(version.budget_ns, 3) : "none");
    write(parts.queued, runsHere ? amount(version.queued) : notHere);
    writeShare(parts.share, live);
    writeDegraded(parts.degraded, live);
    if (!answers) for (const part of [parts.share, parts.degraded]) write(part, "");

    const remarks = version.wanted
      ? [version.reason, version.shadow && agreement(version.shadow_results)]
      : [others.length && `Also unloaded: ${others.join(", ")}`];
    write(parts.remark, remarks.filter(Boolean).join(". "));
    parts.remarkRow.hidden = !parts.remark.textContent;
  });
}

function agreement({ agreed, disagreed, failed, skipped }) {
  const tried = agreed + disagreed + failed;
  const verdict = tried
    ? `Agreed on ${percent(agreed / tried)} of ${counted(tried, "copy", "copies")}`
    : "No copy compared yet";
  return `${verdict}: ${amount(disagreed)} disagreed, ${amount(failed)} failed; ${amount(skipped)} skipped`;
}

function showCharts(parts, versions, total, snapshot, timeline) {
  const runsHere = (version) => !version.remote && (version.state === "READY" || !hasRoutes(total));
  parts.batches.hidden = !sum(total.batches) && !versions.some(runsHere); // first, as it widens the others
  const steps = timeline.steps(HISTORY_S, versions[0].name);
  const withRole = (role) => versions.find((version) => version.role === role);
  const deadlineNs = (withRole("stable") ?? withRole("gateway"))?.budget_ns;
  showHistory(parts, steps, total, timeline.nowS, snapshot.latency_bounds_ns, deadlineNs);

  if (parts.batches.hidden) return;
  const recent = added(steps);
  const ofCallers = added(versions.filter((version) => !version.shadow).map(countsOf));
  const [counts, when] = sum(recent.batches) ? [recent, "in this minute"] : [ofCallers, "since start"];
  drawBatches(parts.batchChart, counts.batches, snapshot.batch_bounds);
  write(parts.batchTotals, `${counted(sum(counts.batches), "batch", "batches")} ${when}`);
}
