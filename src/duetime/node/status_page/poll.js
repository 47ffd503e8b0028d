// Asks the node for a snapshot each second while the tab is visible, and for a key when the node wants one.

const POLL_MS = 1000;
const PATIENCE_MS = 10000;
// A proxy may serve the page under a prefix, with or without the last slash, and several nodes side by side.
const BASE = location.origin + location.pathname.replace(/\/*$/, "/");
const KEY_ITEM = `duetime key for ${BASE}`;

const timeline = new Timeline();
let latest = null;
let heardAt = null;
let key = stored((storage) => storage.getItem(KEY_ITEM));
let wake = () => {};

/** A browser may forbid storage. The key then lasts until the page is left. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function setKey(value) {
  key = value;
  stored((storage) => (value ? storage.setItem(KEY_ITEM, value) : storage.removeItem(KEY_ITEM)));
}

function announce(state, tone, notice) {
  write(byId("readiness"), state, tone);
  write(byId("notice"), notice ?? "");
  byId("notice").hidden = !notice;
  byId("forget-key").hidden = !key;
  document.title = [tone === "bad" && state, latest?.node, "Duetime"].filter(Boolean).join(" · ");
}

function show() {
  byId("figures").hidden = !latest;
  if (!latest) return;
  showNode(latest, timeline);
  showRouting(latest, timeline);
  showCameras(latest);
  showPipelines(latest, timeline);
  showModels(latest, timeline);
}

function askForKey() {
  write(byId("key-fault"), key ? "The node does not know that key." : "", "bad");
  setKey(null);
  latest = null;
  timeline.interrupt();
  announce("Needs a key", "warn");
  show();
  byId("key-form").hidden = false;
  byId("key").focus();
}

function lose(state, cause) {
  const age = latest ? ` The figures below are from ${heardAt.toLocaleTimeString()}.` : "";
  timeline.interrupt();
  announce(state, "bad", `${cause} Trying again.${age}`);
  byId("figures").classList.add("stale");
}

async function poll() {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key ?? "")); // as a header must be given
  const headers = key ? { Authorization: `Bearer ${bytes}` } : {};
  if (watchedCameras().length) headers["Duetime-Pictures"] = watchedCameras().join(" ");
  let response, body;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`${BASE}status`, { headers, signal, cache: "no-store" });
    body = await response.json().catch(() => null);
  } catch {
    return lose("Unreachable", "The node does not answer.");
  }
  if (response.status === 401) return askForKey();
  if (!response.ok || !body?.versions) {
    return lose("No status", `The reply was HTTP ${response.status}: ${body?.error ?? "not a status"}.`);
  }
  [latest, heardAt] = [body, new Date()];
  timeline.record(body);
  if (body.not_ready_because) announce("Not ready", "bad", `Not ready: ${body.not_ready_because}`);
  else announce("Ready", "good");
  byId("figures").classList.remove("stale");
  show();
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
  event.target.hidden = true;
  wake();
});
byId("forget-key").addEventListener("click", () => {
  setKey(null);
  location.reload();
});
byId("filter").addEventListener("input", show);
for (const id of ["cameras", "pipelines", "models"]) {
  byId(id).addEventListener("click", () => requestAnimationFrame(show)); // once a card has opened
}
window.addEventListener("resize", show);
document.addEventListener("visibilitychange", () => wake());

byId("api-link").href = `${BASE}openapi.json`;
definePatterns(byId("patterns"));
for (;;) {
  // Each request without a key counts as a stray in the node's metrics, so none is sent while one is awaited.
  if (!document.hidden && byId("key-form").hidden) await poll().catch(reportError);
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, POLL_MS);
  });
}
