// The address holds the filters and the open trial. Each step of the history also keeps its scrolling and focus.
"use strict";

const PANES = ["list", "trial"];
const STORE = `places ${location.pathname}`;
const places = stored();
let step = null; // the state of the history's current entry

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(STORE)) ?? {};
  } catch {
    return {}; // storage may be forbidden
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a % that someone typed
  }
}

// Not URLSearchParams, which would read the + in an id as a space. A part with no = names a section.
function address(hash = location.hash) {
  const parts = hash.slice(1).split("&").filter(Boolean);
  const pairs = parts.map((part) => part.match(/^([^=]+)=(.*)$/s)?.slice(1) ?? ["section", part]);
  return Object.fromEntries(pairs.map((pair) => pair.map(decoded)));
}

function hashOf({ section, ...values }) {
  const encoded = (text) => encodeURIComponent(String(text).toWellFormed());
  const pairs = Object.entries(values).filter(([, value]) => value).map((pair) => pair.map(encoded).join("="));
  return `#${[section && encoded(section), ...pairs].filter(Boolean).join("&")}`;
}

const newStep = (kind) => ({ id: `${Date.now()}-${Math.random()}`, kind });

// Typing is one step however many keys it takes, and so is a walk through the list. Neither replaces the other.
function record(values, kind) {
  const hash = hashOf(values);
  const same = hash === (location.hash || "#");
  if (kind === step?.kind && (same || kind === "typing" || kind === "walking")) history.replaceState(step, "", hash);
  else if (!same || kind === "opening" || kind === "link") {
    rememberPlace();
    history.pushState((step = newStep(kind)), "", hash);
  }
}

function rememberPlace() {
  if (!step) return;
  const focused = document.activeElement;
  places[step.id] = {
    y: scrollY,
    panes: PANES.map((id) => document.getElementById(id).scrollTop),
    open: Array.from(document.querySelectorAll("details"), (each) => each.open),
    focus: focused.closest("#list") ? "list" : focused.id || focused.dataset.cell,
  };
}

// After Back, Forward, a reload or a link from outside. Gives the place that was left there, if there is one.
function enterStep() {
  rememberPlace();
  step = { ...(history.state ?? newStep()), kind: null };
  history.replaceState(step, "");
  return places[step.id];
}

function restorePlace({ y, panes, open, focus }) {
  document.querySelectorAll("details").forEach((each, number) => (each.open = open[number]));
  PANES.forEach((id, number) => (document.getElementById(id).scrollTop = panes[number]));
  const element = focus === "list" ? listedTrial() : focus && (document.getElementById(focus) ?? cellNamed(focus));
  if (element) element.focus({ preventScroll: true });
  else document.activeElement.blur();
  scrollTo(0, y);
}

history.scrollRestoration = "manual";
addEventListener("pagehide", () => {
  rememberPlace();
  try {
    sessionStorage.setItem(STORE, JSON.stringify(places));
  } catch {
    // A reload then starts at what the address names.
  }
});
