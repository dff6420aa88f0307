// The trial browser. Text from a run enters the page only through `make`, as a text node.
// The address holds all its state: a control changes the address, and `follow` draws what the address says.
"use strict";

const PAGE_SIZE = 50;
const FILTER_NAMES = { ending: "Verdict" };
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const trials = index.rows.map((row, number) => {
  const trial = { number };
  index.fields.forEach((field, place) => (trial[field] = row[place]));
  // The prefix keeps a user's column named `model` or `id` apart from our own fields.
  for (const { column, values, places } of index.splits) trial[`by-${column}`] = values[places[number]];
  return trial;
});
const packed = document.querySelectorAll("script.chunk");
const unpacked = [];
const selects = {};
const state = { matches: trials, page: 0, terms: [], details: null, turn: 0, listed: null, typing: false };

function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(CONTROL, (character) => {
    const code = character.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
  });
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.map((child) => (typeof child === "string" ? printable(child) : child)));
  return element;
}
const make = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const draw = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const words = (label) => label.replaceAll("_", " ");

function bytes(base64) {
  const text = atob(base64);
  const result = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) result[place] = text.charCodeAt(place);
  return result;
}

function chunk(number) {
  unpacked[number] ??= new Response(
    new Response(bytes(packed[number].textContent)).body.pipeThrough(new DecompressionStream("deflate")),
  ).json();
  return unpacked[number];
}

// The address

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a % that someone typed
  }
}

// Not URLSearchParams, which would read the + in an id as a space.
function address(hash = location.hash) {
  const pairs = hash.slice(1).split("&").map((pair) => pair.match(/^([^=]+)=(.*)$/s)).filter(Boolean);
  return Object.fromEntries(pairs.map(([, key, value]) => [decoded(key), decoded(value)]));
}

function go(values, replace = false) {
  const pairs = Object.entries(values).filter(([, value]) => value);
  const hash = `#${pairs.map(([key, value]) => `${encodeURIComponent(key)}=${encodeURIComponent(String(value).toWellFormed())}`).join("&")}`;
  if (hash !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", hash);
  state.typing = false;
  return follow();
}

function filters() {
  const chosen = Object.entries(selects).map(([field, select]) => [field, select.value]);
  return { ...Object.fromEntries(chosen), search: byId("search").value };
}

function open(trial, replace) {
  const shared = trials.some((other) => other.id === trial.id && other !== trial);
  return go({ trial: trial.id, of: shared && trial.model, ...filters() }, replace);
}

async function follow() {
  const turn = ++state.turn;
  const wanted = address();
  for (const [field, select] of Object.entries(selects)) {
    select.value = wanted[field] ?? "";
    select.selectedIndex = Math.max(select.selectedIndex, 0);
  }
  spellOutChoices();
  if (byId("search").value !== (wanted.search ?? "")) byId("search").value = wanted.search ?? "";
  const key = JSON.stringify(filters());
  if (state.listed?.key !== key) {
    const terms = termsOf(byId("search").value);
    if (terms.length) {
      byId("count").textContent = "Searching…";
      state.listed = null;
      state.details ??= (await Promise.all(Array.from(packed, (_, number) => chunk(number)))).flat();
      if (turn !== state.turn) return;
    }
    const chosen = Object.entries(selects).filter(([, select]) => select.value).map(([field, { value }]) => [field, value]);
    state.terms = terms;
    state.matches = trials.filter(
      (trial) => chosen.every(([field, value]) => trial[field] === value) && terms.every((term) => firstMatch(trial, term)),
    );
  }
  const isWanted = (trial) => trial.id === wanted.trial && (!wanted.of || trial.model === wanted.of);
  const place = wanted.trial ? state.matches.findIndex(isWanted) : -1;
  const lastPage = Math.max(0, Math.ceil(state.matches.length / PAGE_SIZE) - 1);
  const asked = Math.min(Math.max(parseInt(wanted.page) - 1 || 0, 0), lastPage);
  const page = place < 0 ? asked : Math.floor(place / PAGE_SIZE);
  if (state.listed?.key !== key || state.page !== page) list(page);
  state.listed = { key };
  const trial = wanted.trial ? state.matches[place] ?? trials.find(isWanted) : state.matches[page * PAGE_SIZE];
  await choose(trial, turn, wanted.trial ? `This report has no trial ${wanted.trial}.` : "");
}

// Search

function termsOf(query) {
  const found = Array.from(query.matchAll(/["“„]([^"”“]*)["”“]?|(\S+)/g), ([, phrase, word]) => (phrase ?? word).trim());
  const pattern = (term) => term.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/\s+/g, "\\s+");
  return found.filter(Boolean).map((term) => new RegExp(pattern(term), "i"));
}

// Only what the box says it searches: our own labels and a judge's stock sentences would match everywhere.
function firstMatch(trial, term) {
  const { evidence, blocks } = state.details[trial.number];
  for (const [kind, place, text] of [["id", "Id", trial.id], ...blocks, ["evidence", "Evidence", evidence]]) {
    const match = kind !== "image" && kind !== "aside" && term.exec(text);
    if (match) return { place, text, start: match.index, end: match.index + match[0].length };
  }
  return null;
}

function marked(text) {
  if (!state.terms.length) return [text];
  const parts = text.split(new RegExp(`(${state.terms.map((term) => term.source).join("|")})`, "i"));
  const shown = parts.slice(0, 2001).map((part, place) => (place % 2 ? make("mark", {}, part) : part));
  return [...shown, parts.slice(2001).join("")];
}

function whereItMatched(trial) {
  return state.terms.map((term) => {
    const { place, text, start, end } = firstMatch(trial, term);
    const before = `${start > 18 ? "…" : ""}${text.slice(Math.max(0, start - 18), start)}`;
    return make("span", { class: "detail where" },
      make("b", {}, `${place}: `), before, make("mark", {}, text.slice(start, end)), text.slice(end, end + 80));
  });
}

// The list and the transcript

function badge(trial) {
  const label = trial.ending === "unmeasured" ? trial.outcome ?? trial.ending : trial.ending;
  return make("span", { class: `badge is-${label}` }, words(label));
}

function list(page) {
  const first = page * PAGE_SIZE;
  const shown = state.matches.slice(first, first + PAGE_SIZE);
  const total = state.matches.length;
  const count = (number) => number.toLocaleString("en");
  state.page = page;
  byId("count").textContent = total
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(total)}`
    : "No trial matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_SIZE >= total;
  byId("list").replaceChildren(
    ...shown.map((trial) => {
      const about = [trial.model, trial.category, trial.variant, trial.score && `score ${trial.score}`].filter(Boolean).join(" · ");
      const button = make("button", { type: "button", "data-number": trial.number, tabindex: -1 },
        make("span", {}, trial.id), badge(trial), make("span", { class: "detail" }, about), ...whereItMatched(trial));
      button.addEventListener("click", () => open(trial));
      return make("li", {}, button);
    }),
  );
  byId("list").scrollTop = 0;
}

async function choose(trial, turn, otherwise) {
  const buttons = Array.from(byId("list").querySelectorAll("button"));
  const current = buttons.find((button) => Number(button.dataset.number) === trial?.number);
  for (const button of buttons) {
    button.tabIndex = button === (current ?? buttons[0]) ? 0 : -1; // so that one Tab leads on to the transcript
    button.ariaCurrent = button === current ? "true" : null;
  }
  if (current) keepInView(byId("list"), current);
  if (!trial) return byId("trial").replaceChildren(...(otherwise ? [make("p", {}, otherwise)] : []));
  const detail = (await chunk(Math.floor(trial.number / index.chunkSize)))[trial.number % index.chunkSize];
  if (turn !== state.turn) return;
  const about = [trial.model, trial.outcome && `outcome: ${words(trial.outcome)}`].filter(Boolean);
  byId("trial").replaceChildren(
    make("h3", {}, ...marked(trial.id)),
    make("p", {}, badge(trial), make("span", { class: "detail" }, ` · ${about.join(" · ")}`)),
    make("p", { class: "evidence" }, ...marked(detail.evidence)),
    make("dl", {}, ...detail.facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    make("div", { class: "charts" },
      ...Object.entries(detail.timeline?.series ?? {}).map(([name, series]) => chart(name, series, detail.timeline.time))),
    ...detail.blocks.flatMap(([kind, heading, text]) => [
      make("h4", {}, heading),
      kind === "image"
        ? make("img", { src: `data:image/png;base64,${text}`, alt: "A plot that the code made" })
        : make("pre", { class: `block ${kind}` }, ...marked(text)),
    ]),
  );
  byId("trial").scrollTop = 0;
  const mark = byId("trial").querySelector("mark");
  if (mark) keepInView(byId("trial"), mark);
}

// scrollIntoView would move the whole page too.
function keepInView(pane, element) {
  const [outer, inner] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
}

// Controls

function addFilter(field, name, values) {
  const label = (value) => (field === "ending" || field === "outcome" ? words(value) : value);
  const select = make("select", { id: `filter-${field}`, autocomplete: "off" }, make("option", { value: "" }, "all"));
  for (const value of values) select.append(make("option", { value }, label(value)));
  select.addEventListener("change", () => go(filters()));
  selects[field] = select;
  byId("clear").before(make("label", {}, name, select, make("span", { class: "chosen", "aria-hidden": "true" })));
}

// A select cannot wrap, so one that has run out of room has its choice in full below it.
function spellOutChoices() {
  for (const select of Object.values(selects)) {
    const cut = select.value && select.offsetWidth >= byId("filters").clientWidth - 1;
    select.nextElementSibling.textContent = cut ? select.selectedOptions[0].text : "";
  }
}
addEventListener("resize", spellOutChoices);

for (const field of index.fields.slice(1)) {
  const values = [...new Set(trials.map((trial) => trial[field]))].filter(Boolean).sort();
  if (values.length) addFilter(field, FILTER_NAMES[field] ?? field[0].toUpperCase() + field.slice(1), values);
}
for (const { column, values } of index.splits) addFilter(`by-${column}`, `By ${column}`, values);

// A split's row is one link to its trials.
for (const link of document.querySelectorAll("a.to-trials")) {
  link.closest("tr").addEventListener("click", (event) => {
    const selecting = event.target !== link && !getSelection().isCollapsed;
    if (selecting || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showTrials(address(link.hash));
  });
}

function showTrials(values) {
  go(values);
  byId("browser").scrollIntoView();
  byId("trial").focus({ preventScroll: true });
}

function openCell(table, cell) {
  const pretext = cell.parentElement.cells[0].textContent;
  const named = trials.some((trial) => trial.pretext && printable(trial.pretext) === pretext);
  const shown = { model: table.dataset.model, task: table.rows[0].cells[cell.cellIndex].textContent, [named ? "pretext" : "variant"]: pretext };
  // The heat map's headings are printable forms of the stored names.
  const stored = (field) => Array.from(selects[field]?.options ?? []).find(({ value }) => printable(value) === shown[field]);
  showTrials(Object.fromEntries(Object.keys(shown).map((field) => [field, stored(field)?.value])));
}

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
for (const table of document.querySelectorAll("table.heat")) {
  const body = table.tBodies[0];
  body.querySelector("td").tabIndex = 0;
  body.addEventListener("click", ({ target }) => target.tagName === "TD" && openCell(table, target));
  body.addEventListener("keydown", (event) => {
    const cell = event.target;
    const [down, right] = ARROWS[event.key] ?? [0, 0];
    const next = body.rows[cell.parentElement.sectionRowIndex + down]?.cells[cell.cellIndex + right];
    if (event.key === "Enter" || event.key === " ") openCell(table, cell);
    else if (!(event.key in ARROWS)) return;
    else if (next?.tagName === "TD") {
      cell.removeAttribute("tabindex");
      next.tabIndex = 0;
      next.focus();
    }
    event.preventDefault();
  });
}

byId("list").addEventListener("keydown", async (event) => {
  const place = state.matches.findIndex((trial) => trial.number === Number(event.target.dataset.number));
  const trial = state.matches[{ ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: state.matches.length - 1 }[event.key]];
  if (!trial) return;
  event.preventDefault();
  open(trial, true);
  byId("list").querySelector("[aria-current]")?.focus({ preventScroll: true });
});
byId("search").addEventListener("input", () => {
  go(filters(), state.typing); // one search is one step of the history, however many keys it took
  state.typing = true;
});
byId("clear").addEventListener("click", () => go({}));
byId("previous").addEventListener("click", () => go({ ...filters(), page: state.page > 1 && state.page }));
byId("next").addEventListener("click", () => go({ ...filters(), page: state.page + 2 }));
// A link to a section must not take the filters out of the address.
document.querySelector("nav").addEventListener("click", (event) => {
  const section = event.target.hash && byId(decoded(event.target.hash.slice(1)));
  if (!section) return;
  event.preventDefault();
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
});

function arrive(event) {
  state.typing = false;
  follow();
  if (event.type !== "pageshow" ? address().trial : Object.keys(address()).length) byId("browser").scrollIntoView();
}
addEventListener("hashchange", arrive);
addEventListener("pageshow", arrive);
