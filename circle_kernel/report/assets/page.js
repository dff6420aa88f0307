// The trial browser. Text from a run enters the page only through `make`, as a text node.
"use strict";

const PAGE_SIZE = 50;
const FILTER_NAMES = { ending: "Verdict" };
const CHART_NAMES = { cpu: "CPU time", memory: "Memory", disk: "Disk", files: "Files", processes: "Processes", output: "Output" };
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const trials = index.rows.map((row, number) => {
  const trial = Object.fromEntries(index.fields.map((field, place) => [field, row[place]]));
  return { ...trial, number };
});
const packed = document.querySelectorAll("script.chunk");
const unpacked = [];
const selects = {};
const state = { matches: trials, page: 0, chosen: null, searches: 0, texts: null };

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

async function searchableTexts() {
  const details = (await Promise.all(Array.from(packed, (_, number) => chunk(number)))).flat();
  return details.map(({ evidence, facts, blocks }, number) =>
    [
      ...index.rows[number],
      evidence,
      ...facts.map(([, value]) => value),
      ...blocks.map(([kind, , text]) => (kind === "image" ? "" : text)),
    ].join("\n").toLowerCase(),
  );
}

async function filter() {
  const turn = ++state.searches;
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = Object.entries(selects).filter(([, select]) => select.selectedIndex > 0);
  let matches = trials.filter((trial) => wanted.every(([field, select]) => trial[field] === select.value));
  if (terms.length) {
    byId("count").textContent = "Searching…";
    const texts = await (state.texts ??= searchableTexts());
    if (turn !== state.searches) return;
    matches = matches.filter((trial) => terms.every((term) => texts[trial.number].includes(term)));
  }
  state.matches = matches;
  turnTo(0);
}

function badge(trial) {
  const label = trial.ending === "unmeasured" ? trial.outcome ?? trial.ending : trial.ending;
  return make("span", { class: `badge is-${label}` }, words(label));
}

function turnTo(page) {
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
      const about = [trial.model, trial.category, trial.variant].filter(Boolean).join(" · ");
      const button = make("button", { type: "button", "data-number": trial.number },
        make("span", {}, trial.id), badge(trial), make("span", { class: "detail" }, about));
      button.addEventListener("click", () => choose(trial));
      return make("li", {}, button);
    }),
  );
  byId("list").scrollTop = 0;
  choose(shown[0]);
}

async function choose(trial) {
  state.chosen = trial;
  byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  if (!trial) return byId("trial").replaceChildren();
  byId("list").querySelector(`[data-number="${trial.number}"]`).setAttribute("aria-current", "true");
  const detail = (await chunk(Math.floor(trial.number / index.chunkSize)))[trial.number % index.chunkSize];
  if (state.chosen !== trial) return;
  const about = [trial.model, trial.outcome && `outcome: ${words(trial.outcome)}`].filter(Boolean);
  byId("trial").replaceChildren(
    make("h3", {}, trial.id),
    make("p", {}, badge(trial), make("span", { class: "detail" }, ` · ${about.join(" · ")}`)),
    make("p", { class: "evidence" }, detail.evidence),
    make("dl", {}, ...detail.facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    make("div", { class: "charts" },
      ...Object.entries(detail.timeline?.series ?? {}).map(([name, series]) => chart(name, series, detail.timeline.time))),
    ...detail.blocks.flatMap(([kind, heading, text]) => [
      make("h4", {}, heading),
      kind === "image"
        ? make("img", { src: `data:image/png;base64,${text}`, alt: "A plot that the code made" })
        : make("pre", { class: `block ${kind}` }, text),
    ]),
  );
  byId("trial").scrollTop = 0;
}

function amount(resource, value) {
  const rounded = (number) => Number(number.toPrecision(4)).toLocaleString("en");
  if (resource === "cpu") return `${rounded(value)} s`;
  if (resource === "files" || resource === "processes") return value.toLocaleString("en");
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function chart(name, { peak, limit, levels }, time) {
  const [width, top, floor] = [220, 16, 96];
  const y = (value) => floor - ((floor - top) * value) / Math.max(peak, limit);
  const xs = Array.from(bytes(time.levels), (level) => (width * level) / 255);
  const points = Array.from(bytes(levels), (level, place) => `${xs[place]},${y((peak * level) / 255)}`).join(" ");
  const summary = `${name === "cpu" ? "used" : "sampled peak"} ${amount(name, peak)}`;
  return make("figure", {},
    make("figcaption", {}, make("b", {}, CHART_NAMES[name]), ` ${summary}`),
    draw("svg", { viewBox: `0 0 ${width} 112`, role: "img", "aria-label": `${CHART_NAMES[name]} over time` },
      draw("polygon", { class: "area", points: `${xs[0]},${floor} ${points} ${xs.at(-1)},${floor}` }),
      draw("line", { class: "zero", x1: 0, x2: width, y1: floor, y2: floor }),
      draw("line", { class: "limit", x1: 0, x2: width, y1: y(limit), y2: y(limit) }),
      draw("polyline", { class: "curve", points }),
      draw("text", { x: 0, y: y(limit) - 4 }, `limit ${amount(name, limit)}`),
      draw("text", { x: 0, y: 109 }, "0"),
      draw("text", { x: width, y: 109, "text-anchor": "end" }, amount("cpu", time.peak))));
}

function narrow(values) {
  byId("search").value = "";
  for (const [field, select] of Object.entries(selects)) {
    // The heat map's headings are printable forms of the stored names.
    const place = Array.from(select.options).findIndex((option) => printable(option.value) === values[field]);
    select.selectedIndex = Math.max(place, 0);
  }
  filter();
}

for (const field of index.fields.slice(1)) {
  const values = [...new Set(trials.map((trial) => trial[field]))].filter(Boolean).sort();
  if (!values.length) continue;
  const label = (value) => (field === "ending" || field === "outcome" ? words(value) : value);
  const select = make("select", { id: `filter-${field}` }, make("option", { value: "" }, "all"));
  for (const value of values) select.append(make("option", { value }, label(value)));
  select.addEventListener("change", filter);
  selects[field] = select;
  byId("clear").before(make("label", {}, FILTER_NAMES[field] ?? field[0].toUpperCase() + field.slice(1), select));
}
for (const table of document.querySelectorAll("table.heat")) {
  table.tBodies[0].addEventListener("click", ({ target: cell }) => {
    if (cell.tagName !== "TD") return;
    const task = table.rows[0].cells[cell.cellIndex].textContent;
    const pretext = cell.parentElement.cells[0].textContent;
    const named = trials.some((trial) => trial.pretext && printable(trial.pretext) === pretext);
    narrow({ model: table.dataset.model, task, [named ? "pretext" : "variant"]: pretext });
    byId("trials").scrollIntoView();
  });
}
byId("search").addEventListener("input", filter);
byId("clear").addEventListener("click", () => narrow({}));
byId("previous").addEventListener("click", () => turnTo(state.page - 1));
byId("next").addEventListener("click", () => turnTo(state.page + 1));
filter();
