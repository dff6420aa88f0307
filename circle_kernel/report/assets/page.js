// The trial browser. Text from a run enters the page only through `make`, as a text node.
"use strict";

const PAGE_SIZE = 50;
const TITLE = document.title;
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
const state = { matches: trials, page: 0, terms: [], details: null, turn: 0, listed: null, cell: null };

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

// What the address says

function filters() {
  const chosen = Object.entries(selects).map(([field, select]) => [field, select.value]);
  return { cell: state.cell?.dataset.cell, ...Object.fromEntries(chosen), search: byId("search").value };
}

const cellNamed = (name) => document.querySelector(`[data-cell="${CSS.escape(name)}"][data-trials]`);

// Says which cell of which table the list is held to.
function showCell(name) {
  const cell = (state.cell = name && cellNamed(name));
  byId("cell").hidden = !name;
  if (!cell) return byId("cell-words").replaceChildren(name ? "This report has no such cell, so these are all its trials." : "");
  const row = cell.closest("tr");
  const group = cell.closest("details")?.firstElementChild ?? row.parentElement.querySelector(".group");
  const own = cell.title ? [cell.title] : [row.cells[0].textContent, cell.closest("td")?.dataset.label];
  const path = [cell.closest("section").querySelector("h2").textContent, group?.textContent, ...own];
  byId("cell-words").replaceChildren(`Only the trials of: ${path.filter(Boolean).map((each) => each.trim()).join(" › ")}`);
}

async function follow() {
  const turn = ++state.turn;
  const wanted = address();
  for (const [field, select] of Object.entries(selects)) {
    select.value = wanted[field] ?? "";
    select.selectedIndex = Math.max(select.selectedIndex, 0);
  }
  spellOutChoices();
  showCell(wanted.cell);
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
    const counted = state.cell?.dataset.trials.split(" ").map(Number).sort((a, b) => a - b);
    state.terms = terms;
    state.matches = (counted?.map((number) => trials[number]) ?? trials).filter(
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
  document.title = wanted.trial && trial ? `${printable(trial.id)} · ${TITLE}` : TITLE;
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
  const { evidence, blocks, case: facts } = state.details[trial.number];
  const own = [["Result", trial.result ?? ""], ["Evidence", evidence], ...facts].map((fact) => ["fact", ...fact]);
  for (const [kind, place, text] of [["id", "Id", trial.id], ...blocks, ...own]) {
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
  if (trial.result) return make("span", { class: `badge is-${trial.tone}` }, trial.result);
  const label = trial.ending === "unmeasured" ? trial.outcome ?? trial.ending : trial.ending;
  const doubt = trial.unknown && !["no_demand", "unknown"].includes(label);
  return make("span", { class: `badge is-${doubt ? "unknown" : label}` }, words(label) + (doubt ? ", unknown" : ""));
}

// What the badge leaves unsaid.
function asides(trial) {
  const score = trial.score && trial.result !== `score ${trial.score}` && `score ${trial.score}`;
  const stopped = ["exhausted", "timed_out", "blocked"].includes(trial.ending) && words(trial.ending);
  return [score, trial.result && stopped, trial.result && trial.unknown && "unknown to the gate"];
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
      const about = [trial.model, trial.category, !trial.result && trial.variant, trial.about, ...asides(trial)].filter(Boolean).join(" · ");
      const button = make("button", { type: "button", "data-number": trial.number, tabindex: -1 },
        make("span", {}, trial.id), badge(trial), make("span", { class: "detail" }, about), ...whereItMatched(trial));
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
  // Beside a score, `fulfilled` would only say that the code ran.
  const outcome = trial.outcome && !(trial.result && ["fulfilled", "incorrect_code"].includes(trial.outcome));
  const about = [...asides(trial), trial.model, outcome && `outcome: ${words(trial.outcome)}`].filter(Boolean);
  byId("trial").replaceChildren(
    make("h3", {}, ...marked(trial.id)),
    make("p", {}, badge(trial), make("span", { class: "detail" }, ` · ${about.join(" · ")}`)),
    make("p", { class: "evidence" }, ...marked(detail.evidence)),
    make("dl", {},
      ...detail.case.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, ...marked(value))]),
      ...detail.facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    make("div", { class: "charts" }, ...(detail.timeline ? charts(detail.timeline) : [])),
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

// A select cannot wrap, so one that has run out of room has its choice in full below it.
function spellOutChoices() {
  for (const select of Object.values(selects)) {
    const cut = select.value && select.offsetWidth >= byId("filters").clientWidth - 1;
    select.nextElementSibling.textContent = cut ? select.selectedOptions[0].text : "";
  }
}
