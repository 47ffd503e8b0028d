// The cameras' cards. The node makes a picture only for a card that is open.

const MAX_BOXES = 100;
const MAX_OUTPUT_TEXT = 160;

let cameraCards = [];
let cameraHistory = [];

const watchedCameras = () => cameraCards.filter(({ root }) => root.open).map(({ name }) => name.textContent);
const totalOf = (counts) => sum(Object.values(counts));
const isTroubled = (camera) => camera.problem || camera.outlets.some((outlet) => outlet.problem);

function tallied(counts) {
  const seen = Object.entries(counts).filter(([, count]) => count);
  return seen.map(([name, count]) => `${amount(count)} ${name}`).join(", ") || "none yet";
}

function showCameras({ cameras, clock_s: nowS }) {
  const countsOfCamera = ({ name, frames, verdicts }) => [
    name,
    { frames: totalOf(frames), verdicts: totalOf(verdicts), full: verdicts.full ?? 0 },
  ];
  const counts = new Map(cameras.map(countsOfCamera));
  cameraHistory = cameraHistory.filter((each) => each.atS >= nowS - LIVE_S && each.atS < nowS);
  const first = cameraHistory[0];
  cameraHistory.push({ atS: nowS, counts });

  const [names, faulty] = [[...counts.keys()], cameras.filter(isTroubled).length];
  byId("all-cameras").hidden = !names.length;
  write(byId("camera-count"), `${names.length}${faulty ? ` (${faulty} with a fault)` : ""}`);
  cameraCards = repeat(byId("cameras"), "camera-template", names);
  cameraCards.forEach((parts, index) => {
    const [camera, now, before] = [cameras[index], counts.get(names[index]), first?.counts.get(names[index])];
    // Counts go back when the node restarts.
    const lately = (name) => (now[name] >= before?.[name] ? now[name] - before[name] : NaN);
    const share = lately("full") / lately("verdicts");
    if (!parts.name.textContent) parts.root.open = opensAtFirst(index, names.length);
    write(parts.name, camera.name);
    write(parts.state, ...stateOfCamera(camera));
    write(parts.share, percent(share), share < GOOD_SHARE && "warn");
    write(parts.frameRate, amount(lately("frames") / (nowS - first?.atS)));
    write(parts.rate, amount(lately("verdicts") / (nowS - first?.atS)));
    write(parts.total, amount(now.verdicts));
    showLinks(parts.links, camera);
    showGlimpse(parts, camera.glimpse);
  });
}

function stateOfCamera(camera) {
  if (camera.problem) return ["No frames", "bad"];
  return isTroubled(camera) ? ["Verdicts are not delivered", "bad"] : ["Live", "good"];
}

/** Each fact is a term, a text and perhaps a problem. */
function showFacts(parent, facts) {
  repeat(parent, "fact-template", facts.map(([term]) => term)).forEach((parts, index) => {
    const [term, value, problem] = facts[index];
    write(parts.term, term);
    write(parts.value, value);
    write(parts.problem, problem ?? "", "bad");
  });
}

function showLinks(parent, { title, pipeline, problem, frames, verdicts, reconnects, outlets }) {
  const named = { mqtt: "MQTT", webhook: "Webhook" };
  showFacts(parent, [
    ["Source", `${title}, into ${pipeline}; ${counted(reconnects, "reconnect")}`, problem],
    ["Frames", tallied(frames)],
    ["Verdicts", tallied(verdicts)],
    ...outlets.map((each) => [named[each.kind], `${each.title}: ${tallied(each.results)}`, each.problem]),
  ]);
}

function showGlimpse(parts, glimpse) {
  const { verdict, jpeg, width, height } = glimpse ?? {};
  parts.frame.hidden = !jpeg;
  if (!verdict) {
    for (const part of [parts.about, parts.detail]) write(part, "");
    write(parts.quality, "Waiting for a verdict");
    return showFacts(parts.outputs, []);
  }
  const qualities = { full: ["Result", "good"], degraded: ["Degraded result", "warn"] };
  const hasFrame = verdict.age_ms !== null;
  const [age, deadline] = [verdict.age_ms, verdict.deadline_ms].map((ms) => duration(ms * 1e6, 3));
  write(parts.quality, ...(qualities[verdict.quality] ?? [`Fail-safe: ${verdict.reason}`, "bad"]));
  write(parts.about, `number ${verdict.seq}${hasFrame ? `, at ${age} of ${deadline}` : ""}`);
  write(parts.detail, verdict.detail ?? "", "bad");
  showFacts(parts.outputs, Object.entries(verdict.outputs).map(([name, value]) => [name, briefly(value)]));
  if (!jpeg) return;
  parts.picture.src = `data:image/jpeg;base64,${jpeg}`;
  parts.frame.style.setProperty("--aspect", width / height);
  parts.frame.classList.toggle("stale", !hasFrame);
  showBoxes(parts.boxes, verdict.reason ? {} : verdict.outputs, width, height);
}

function briefly(value) {
  const isFraction = (each) => typeof each === "number" && !Number.isInteger(each);
  const text = JSON.stringify(value, (_, each) => (isFraction(each) ? Number(each.toPrecision(4)) : each));
  return text.length > MAX_OUTPUT_TEXT ? `${text.slice(0, MAX_OUTPUT_TEXT)}…` : text;
}

function showBoxes(parent, { boxes, scores, labels, classes, count }, width, height) {
  const isBox = (box) => Array.isArray(box) && box.length === 4 && box.every(Number.isFinite);
  const limit = Math.min(Number.isInteger(count) ? Math.max(count, 0) : Infinity, MAX_BOXES);
  const shown = Array.isArray(boxes) && boxes.every(isBox) ? boxes.slice(0, limit) : [];
  repeat(parent, "box-template", [...shown.keys()]).forEach((parts, index) => {
    const [left, top, right, bottom] = shown[index].map((at, side) => (100 * at) / [width, height][side % 2]);
    parts.root.classList.toggle("high", top < 8); // no room for its label above it
    parts.root.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    const score = Number.isFinite(scores?.[index]) ? scores[index].toFixed(2) : "";
    write(parts.label, `${labels?.[index] ?? classes?.[index] ?? ""} ${score}`.trim());
  });
}
