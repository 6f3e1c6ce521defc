// @ts-check
// Keeps the live parts of a page current, and moves to another node when this one dies.
"use strict";

const REFRESH_MS = 700;
/** A page that takes longer than this makes the script ask whether its node is alive at all. */
const SUSPICION_MS = 1000;
const PROBE_MS = 1000;
const PAGE_MS = 8000;
const TAIL_KEPT = 3000;
/** In an address: what a page takes along to another node. */
const CARRIED = "#carried=";

const root = document.documentElement;
let isFrozen = false;
let hasUnsavedInput = false;
let isSending = false;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {number} millis */
function sleep(millis) {
  return new Promise((resolve) => setTimeout(resolve, millis));
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * Makes `old` look like `fresh` and keeps its nodes, so that the focus, a selection and a scroll position survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const identities = new Set(wanted.map(identity));
  for (const child of [...old.childNodes]) {
    if (!identities.has(identity(child))) child.remove();
  }
  wanted.forEach((child, place) => {
    const here = old.childNodes[place] ?? null;
    let match = /** @type {ChildNode | null} */ (here);
    while (match && identity(match) !== identity(child)) match = match.nextSibling;
    if (match) morph(match, child);
    if (!match || match !== here) old.insertBefore(match ?? child, here);
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/** @param {Document} page */
function showLiveParts(page) {
  for (const part of document.querySelectorAll("[data-live], [data-current]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  document.title = page.title;
}

/**
 * @param {HTMLElement} list
 * @param {Document} page
 */
function showNewRecords(list, page) {
  const fresh = page.getElementById("records");
  const notes = page.getElementById("record-notes");
  if (!fresh || !notes) return;
  morph(byId("record-notes"), notes);
  list.dataset.tail = fresh.dataset.tail;
  list.toggleAttribute("data-behind", fresh.hasAttribute("data-behind"));
  list.prepend(...fresh.children);
  for (const row of [...list.children].slice(TAIL_KEPT)) {
    if (!row.matches("[open], .gap")) row.remove();
  }
}

/** The fields that an address could fill anyway. Others hold the page where it is. */
function queryFields() {
  const fields = document.querySelectorAll("form:not([method=post]) :is(input:not([type=hidden], [type=checkbox]), select)");
  return /** @type {HTMLInputElement[]} */ ([...fields]);
}

function focusable() {
  return /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main :is(a, button, input, select, textarea)")]).filter(
    (element) => !element.hasAttribute("data-dismiss"),
  );
}

function pack() {
  const focus = focusable().findIndex((element) => element === document.activeElement);
  const top = document.activeElement?.getBoundingClientRect().top;
  const typed = queryFields().map((field) => field.value);
  return encodeURIComponent(JSON.stringify({ scroll: scrollY, focus, top, typed }));
}

/** @param {string} packed */
function unpack(packed) {
  const { scroll, focus, top, typed } = JSON.parse(decodeURIComponent(packed));
  queryFields().forEach((field, place) => (field.value = String(typed[place] ?? field.value)));
  const focused = focusable()[focus];
  // Anyone can make an address, so it must not put a button under the next key.
  if (!(focused instanceof HTMLButtonElement)) focused?.focus({ preventScroll: true });
  scrollTo(0, scroll);
  // The notice of the failover has pushed the page down.
  if (focused && scroll > 0) scrollBy(0, focused.getBoundingClientRect().top - top);
}

/**
 * An image tells, unlike a request to another origin, whether a console is there.
 * @param {string} origin
 * @returns {Promise<boolean>}
 */
function isAlive(origin) {
  return new Promise((resolve) => {
    const icon = new Image();
    icon.onload = () => resolve(true);
    icon.onerror = () => resolve(false);
    icon.src = `${origin}/console/assets/icon.svg?${Date.now()}`;
    setTimeout(() => {
      resolve(false);
      icon.removeAttribute("src");
    }, PROBE_MS);
  });
}

/** Says that the node is lost, and goes on through another unless that would drop what someone has typed. */
async function failOver() {
  byId("lost").hidden = false;
  root.classList.add("stale");
  if (hasUnsavedInput || isFrozen) return;
  const links = /** @type {NodeListOf<HTMLAnchorElement>} */ (document.querySelectorAll("a[data-peer]"));
  const probes = [...links].map(async (link) => ((await isAlive(link.origin)) ? link : Promise.reject()));
  const living = await Promise.any(probes).catch(() => null);
  if (!living) return;
  const tail = /** @type {HTMLElement | null} */ (document.querySelector("[data-tail]"));
  const address = new URL(tail?.dataset.tail ?? living.href, living.origin);
  address.hash = CARRIED + pack();
  address.searchParams.delete("done");
  address.searchParams.set("after", byId("served-by").dataset.node ?? "");
  location.replace(address);
  await sleep(PAGE_MS);
}

/** @param {string} why Empty if the page is current. */
function markStale(why) {
  byId("lost").hidden = true;
  byId("stale").hidden = !why;
  byId("stale").textContent = why && `What you see is stale. ${why}`;
  root.classList.toggle("stale", Boolean(why));
}

/**
 * Fails as soon as the node turns out to be dead or paused.
 * @param {string} address
 * @param {RequestInit} options
 */
async function load(address, options = {}) {
  const attempt = new AbortController();
  const suspicion = setTimeout(async () => (await isAlive(location.origin)) || attempt.abort(), SUSPICION_MS);
  const signal = AbortSignal.any([attempt.signal, AbortSignal.timeout(PAGE_MS)]);
  try {
    const response = await fetch(address, { ...options, signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return { status: response.status, page, error: response.ok ? "" : errorOn(page, response) };
  } finally {
    clearTimeout(suspicion);
  }
}

/**
 * @param {Document} page
 * @param {Response} response
 */
function errorOn(page, response) {
  return page.querySelector("main [role=alert]")?.textContent ?? `The node answered ${response.status}.`;
}

async function refresh() {
  const tail = /** @type {HTMLElement | null} */ (document.querySelector("[data-tail]"));
  if (!tail && !document.querySelector("[data-live]")) {
    if (!(await isAlive(location.origin)) && !(await isAlive(location.origin))) throw new Error("no answer");
    markStale("");
    return sleep(2 * REFRESH_MS);
  }
  const { status, page, error } = await load(tail?.dataset.tail ?? location.href);
  const showsFailure = Boolean(document.getElementById("failure"));
  if (status === 401 || (showsFailure && !error)) {
    location.replace(location.href.split("#")[0]);
    return sleep(PAGE_MS);
  }
  if (isFrozen) return;
  markStale(showsFailure ? "" : error);
  if (error && !showsFailure) return;
  if (tail) showNewRecords(tail, page);
  showLiveParts(page);
}

async function keepCurrent() {
  let took = 0;
  for (;;) {
    // A page that costs the node much is asked for less often. One that has only waited for a hung broker is not.
    const isBehind = !isFrozen && !document.hidden && document.querySelector("[data-behind]");
    await sleep(isBehind ? 50 : Math.min(Math.max(REFRESH_MS, 3 * (took - REFRESH_MS)), 3000));
    if (document.hidden || isFrozen) continue;
    const began = performance.now();
    try {
      await refresh();
      took = document.querySelector("[data-live]") ? performance.now() - began : 0;
    } catch {
      took = 0;
      await failOver();
    }
  }
}

/**
 * The buttons of `dev` may kill this very node, so the page must stay while they are sent.
 * @param {SubmitEvent} event
 */
async function onSubmit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.hasAttribute("data-in-place")) return root.classList.add("loading");
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  const button = /** @type {HTMLButtonElement} */ (event.submitter);
  try {
    const body = new URLSearchParams([[button.name, button.value]]);
    const { page, error } = await load(form.action, { method: "POST", body });
    if (error) markStale(error);
    else showLiveParts(page);
  } catch {
    void failOver();
  }
  isSending = false;
}

/** @param {MouseEvent} event */
function onClick(event) {
  if (!(event.target instanceof Element)) return;
  if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
  if (event.target.matches("[data-dismiss]")) {
    event.preventDefault();
    event.target.closest(".banner")?.remove();
  }
}

/**
 * What is typed wins over the menu beside it, so choosing from the menu clears it.
 * @param {Event} event
 */
function onChange(event) {
  const typed = event.target instanceof HTMLSelectElement && event.target.form?.elements.namedItem("at");
  if (typed instanceof HTMLInputElement) typed.value = "";
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = /** @type {HTMLElement | null} */ (document.querySelector("input[type=search]"));
  if (event.key === "/" && !isTyping && search) {
    event.preventDefault();
    search.focus();
  }
}

function isDark() {
  return root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

function setUpButtons() {
  const theme = byId("theme");
  const label = () => (theme.textContent = isDark() ? "Light" : "Dark");
  theme.hidden = false;
  label();
  theme.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    // A cookie, unlike storage, holds for the nodes on this host's other ports.
    document.cookie = `minikafka_theme=${root.dataset.theme}; path=/console; max-age=31536000; samesite=lax`;
    label();
  });
  const freeze = byId("freeze");
  freeze.hidden = !document.querySelector("[data-live], [data-tail]");
  freeze.addEventListener("click", () => {
    isFrozen = !isFrozen;
    freeze.setAttribute("aria-pressed", String(isFrozen));
  });
}

/** A notice is shown once, and is no part of an address that is shared. */
function tidyAddress() {
  const address = new URL(location.href);
  for (const [name, value] of [...address.searchParams]) {
    if (name === "done" || name === "after" || !value) address.searchParams.delete(name);
  }
  if (address.hash.startsWith(CARRIED)) address.hash = "";
  history.replaceState(null, "", address);
}

root.dataset.theme = /(?:^|; )minikafka_theme=(light|dark)/.exec(document.cookie)?.[1] ?? "";

addEventListener("DOMContentLoaded", () => {
  if (!document.getElementById("served-by")) return;
  const carried = location.hash.startsWith(CARRIED) && location.hash.slice(CARRIED.length);
  tidyAddress();
  setUpButtons();
  addEventListener("click", onClick);
  addEventListener("change", onChange);
  addEventListener("submit", onSubmit);
  addEventListener("keydown", onKey);
  addEventListener("input", (event) => {
    hasUnsavedInput ||= event.target instanceof Element && Boolean(event.target.closest("form[method=post]"));
  });
  addEventListener("beforeunload", () => root.classList.add("loading"));
  addEventListener("pageshow", () => root.classList.remove("loading"));
  void keepCurrent();
  if (carried) unpack(carried);
});
