// Polls the current page, and patches each `data-live` element in place, so that focus, text
// selection and scroll positions survive. Every page also works without this script.

const POLL_INTERVAL_MS = 2000;
const TIMEOUT_MS = 10000;
const NOTICE_LIFETIME_MS = { good: 10000, bad: 30000 };

const sessionChannel = new BroadcastChannel("session");
const isLoggedIn = "user" in document.body.dataset;
let updatedAt = new Date();

async function refreshPage() {
  // A page that is costly to build sets a longer interval, and checks only its session in between.
  const options = document.querySelector("[data-live]")?.dataset;
  const isDue = options && Math.abs(new Date() - updatedAt) >= 1000 * (options.refreshSeconds ?? 0);
  const needsContent = isDue && !document.hidden;
  const response = await fetch(needsContent ? location.href : "/session", {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.redirected || [403, 404].includes(response.status)) return clearAndReload();
  if (!response.ok) throw new Error(`polling failed with status ${response.status}`);
  if (!needsContent) return;
  const latest = new DOMParser().parseFromString(await response.text(), "text/html");
  const focusedElement = document.activeElement;
  for (const element of document.querySelectorAll("[data-live]")) {
    patchNode(element, latest.getElementById(element.id));
  }
  if (focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
  updatedAt = new Date();
}

// Clears first, so that no patient stays on screen if the reload is slow.
function clearAndReload() {
  document.querySelector("main").replaceChildren();
  location.reload();
}

function patchNode(node, latest) {
  if (node.isEqualNode(latest)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = latest.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...latest.getAttributeNames()])) {
    if (name === "open") continue; // The user's state of a <details>.
    const value = latest.getAttribute(name);
    if (value === null) node.removeAttribute(name);
    else if (value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  patchChildren(node, latest);
}

// Rows and action forms have IDs, so an element never turns into another job's or another action's.
function patchChildren(parent, latestParent) {
  const getKey = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unmatched = Map.groupBy(parent.childNodes, getKey);
  const children = [...latestParent.childNodes].map((latest) => {
    const node = unmatched.get(getKey(latest))?.shift();
    if (node) patchNode(node, latest);
    return node ?? latest;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();
  // Moving an element resets its focus and selection, so only those that changed order are moved.
  children
    .filter((node) => node.nodeType === Node.ELEMENT_NODE)
    .forEach((node, index) => {
      const occupant = parent.children[index] ?? null;
      if (occupant !== node) parent.insertBefore(node, occupant);
    });
  children.reduceRight((next, node) => {
    const isMisplaced = node.parentNode !== parent || node.nextSibling !== next;
    if (node.nodeType !== Node.ELEMENT_NODE && isMisplaced) parent.insertBefore(node, next);
    return node;
  }, null);
}

function setStale(isStale) {
  document.body.classList.toggle("stale", isStale);
  document.getElementById("stale-warning").hidden = !isStale;
  document.getElementById("updated-at").textContent = updatedAt.toLocaleTimeString();
}

async function pollOnce() {
  await refreshPage().then(
    () => setStale(false),
    () => setStale(true),
  );
}

async function pollForever() {
  await pollOnce();
  setTimeout(pollForever, POLL_INTERVAL_MS);
}

// A refresh can move another row's button under a pointer at rest. That click is ignored, once.
function guardMovedButtons() {
  let pointer = null;
  addEventListener("pointermove", (event) => {
    if (event.clientX === pointer?.x && event.clientY === pointer?.y) return;
    pointer = { x: event.clientX, y: event.clientY, button: event.target.closest("button") };
  });
  addEventListener("wheel", () => (pointer = null), { passive: true });
  addEventListener("click", (event) => {
    const button = event.target.closest("[data-live] button");
    if (event.pointerType !== "mouse" || !button || !pointer?.button) return;
    if (button === pointer.button) return;
    event.preventDefault();
    pointer.button = button;
    const warning = document.getElementById("moved-warning");
    warning.hidden = false;
    setTimeout(() => (warning.hidden = true), NOTICE_LIFETIME_MS.good);
  });
}

// After Back, browsers restore what was last typed, which is not the filter of the rows shown.
addEventListener("pageshow", (event) => {
  if (event.persisted) return clearAndReload();
  for (const form of document.querySelectorAll("form[role=search]")) {
    if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") form.reset();
  }
});

for (const notice of document.querySelectorAll("[data-severity]")) {
  setTimeout(() => notice.remove(), NOTICE_LIFETIME_MS[notice.dataset.severity]);
}

if (isLoggedIn) {
  guardMovedButtons();
  sessionChannel.onmessage = pollOnce;
  document.addEventListener("visibilitychange", pollOnce);
  setTimeout(pollForever, POLL_INTERVAL_MS);
} else {
  sessionChannel.postMessage("logged out");
}
