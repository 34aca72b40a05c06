"use strict";
// The server renders everything. This script only refetches the page and merges it
// into the DOM, which preserves input, focus and expanded rows.

const refreshIntervalMs = 2000;
const requestTimeoutMs = 8000;
const liveRegion = document.getElementById("live");
const connectionStatus = document.getElementById("connection-status");
const toast = document.getElementById("toast");
let lastRequestId = 0; // orders the requests, so that a late response cannot overwrite a newer one
let renderedRequestId = 0;
let lastResponseTime = new Date();
let isButtonPressed = false;
let toastTimer;

function mergeAttributes(target, source) {
  const isClientState = (name) => name === "open"; // only the user expands or collapses a row
  for (const name of target.getAttributeNames()) {
    if (!source.hasAttribute(name) && !isClientState(name)) target.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) !== value && !isClientState(name)) target.setAttribute(name, value);
  }
}

// Elements are matched by id, or else by position among those with the same tag. An
// element that is already in order is not moved, because that would remove its focus.
function mergeChildren(target, source) {
  const getKey = (node) => node.nodeName + "#" + (node.id ?? "");
  const unmatchedByKey = Map.groupBy(target.childNodes, getKey);
  const children = [...source.childNodes].map((node) => {
    const existing = unmatchedByKey.get(getKey(node))?.shift();
    if (existing) mergeNode(existing, node);
    return existing ?? node;
  });
  for (const unmatched of unmatchedByKey.values()) unmatched.forEach((node) => node.remove());

  let nextElement = target.firstElementChild;
  for (const node of children.filter((node) => node.nodeType === Node.ELEMENT_NODE)) {
    if (node === nextElement) nextElement = nextElement.nextElementSibling;
    else target.insertBefore(node, nextElement);
  }
  // The elements are now in order. Text nodes have no focus, so they can be moved.
  let nextNode = null;
  for (const node of children.reverse()) {
    const isMisplaced = node.parentNode !== target || node.nextSibling !== nextNode;
    if (node.nodeType !== Node.ELEMENT_NODE && isMisplaced) target.insertBefore(node, nextNode);
    nextNode = node;
  }
}

function mergeNode(target, source) {
  if (target.isEqualNode(source)) return;
  if (target.nodeType !== Node.ELEMENT_NODE) {
    target.nodeValue = source.nodeValue;
    return;
  }
  mergeAttributes(target, source);
  mergeChildren(target, source);
}

// preserveHoverPosition calls updateDom and keeps the hovered form at its position in the
// viewport. Otherwise a change in the height of the alerts could move another button under the pointer.
function preserveHoverPosition(updateDom) {
  const hoveredForm = liveRegion.querySelector("#columns form:hover");
  const getTop = () => hoveredForm.getBoundingClientRect().top;
  const previousTop = hoveredForm && getTop();
  const minHeight = hoveredForm ? document.getElementById("alerts").offsetHeight : 0;
  document.body.style.setProperty("--alerts-min-height", minHeight + "px");
  updateDom();
  if (hoveredForm?.isConnected) scrollBy(0, getTop() - previousTop);
}

// The "keep" parameters name the expanded and focused rows, so that the server does not truncate them.
function buildPageUrl() {
  const url = new URL(location.href);
  url.username = url.password = "";
  for (const row of liveRegion.querySelectorAll("[data-name][open], [data-name]:focus-within")) {
    url.searchParams.append("keep", row.dataset.name);
  }
  return url;
}

// fetchPage gets the page, or posts a form to it. It returns the error message if the form was rejected.
async function fetchPage(options) {
  const requestId = ++lastRequestId;
  const response = await fetch(buildPageUrl(), {
    ...options,
    headers: { "Seawall-Refresh": "1" },
    signal: AbortSignal.timeout(requestTimeoutMs),
  });
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fetchedRegion = page.getElementById("live");
  if (!fetchedRegion) throw new Error("the server responded with status " + response.status);
  const formError = page.getElementById("form-error");
  formError?.remove();
  if (requestId > renderedRequestId && !isButtonPressed) {
    renderedRequestId = requestId;
    preserveHoverPosition(() => mergeNode(liveRegion, fetchedRegion));
  }
  showConnectionStatus(true);
  return formError?.textContent;
}

function showConnectionStatus(isConnected) {
  if (isConnected) lastResponseTime = new Date();
  const text = isConnected ? "Live" : "No response since " + lastResponseTime.toLocaleTimeString();
  if (connectionStatus.textContent !== text) connectionStatus.textContent = text;
  document.body.classList.toggle("stale", !isConnected);
  document.querySelector(".host").textContent = liveRegion.dataset.host;
  document.title = (liveRegion.dataset.alerts > 0 ? `(${liveRegion.dataset.alerts}) ` : "") + "Seawall";
}

function showToast(text, isError) {
  toast.textContent = text;
  toast.className = isError ? "error" : "";
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), isError ? 15000 : 2500);
}

async function refreshPage() {
  if (!document.hidden) await fetchPage().catch(() => showConnectionStatus(false));
}

async function pollPage() {
  await refreshPage();
  setTimeout(pollPage, refreshIntervalMs);
}

liveRegion.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  try {
    const formError = await fetchPage({ method: "POST", body: new URLSearchParams(new FormData(form, event.submitter)) });
    if (!formError) form.reset();
    showToast(formError ?? "Done.", Boolean(formError));
  } catch (error) {
    showToast(`The change may not have been applied: ${error.message}.`, true);
  }
});

// The DOM is not updated between pointerdown on a button and pointerup.
addEventListener("pointerdown", (event) => (isButtonPressed = event.target.matches("button") && event.button === 0));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (isButtonPressed = false));
document.addEventListener("visibilitychange", refreshPage);

showConnectionStatus(true);
setTimeout(pollPage, refreshIntervalMs);
