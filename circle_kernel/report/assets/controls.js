// A control changes the address, and `follow` draws what the address says.
"use strict";

const FILTER_NAMES = { ending: "Verdict", unknown: "Unknown, because it" };
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const listedTrial = () => byId("list").querySelector("[tabindex='0']");
const modified = (event) => event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;

function go(values, kind = "choice") {
  record(values, kind);
  return follow();
}

function addressOf(trial) {
  const shared = trials.some((other) => other.id === trial.id && other !== trial);
  return { trial: trial.id, of: shared && trial.model, ...filters() };
}

// Scrolls to what the address names. The filters stay in view where that leaves room, which on a phone it does not.
function reveal() {
  const { section, ...wanted } = address();
  const part = section && byId(section);
  if (part) {
    part.tabIndex = -1;
    part.focus({ preventScroll: true });
    return part.scrollIntoView();
  }
  if (!Object.keys(wanted).length) return;
  const target = wanted.trial || state.matches.length === 1 ? byId("trial") : byId("panes");
  byId("browser").scrollIntoView();
  if (target.getBoundingClientRect().top > 0.4 * innerHeight) target.scrollIntoView();
  (target === byId("trial") ? target : listedTrial())?.focus({ preventScroll: true });
}

function followLink(values) {
  go(values, "link").then(reveal);
}

async function arrive() {
  const place = enterStep();
  const entered = step;
  await follow();
  if (entered !== step) return;
  if (place) restorePlace(place);
  else reveal();
}

// Filters

function addFilter(field, name, values) {
  const label = (value) => (field === "ending" || field === "outcome" ? words(value) : value);
  const select = make("select", { id: `filter-${field}`, autocomplete: "off" }, make("option", { value: "" }, "all"));
  for (const value of values) select.append(make("option", { value }, label(value)));
  select.addEventListener("change", () => go(filters()));
  selects[field] = select;
  byId("clear").before(make("label", {}, name, select, make("span", { class: "chosen", "aria-hidden": "true" })));
}

for (const field of index.filters) {
  const values = [...new Set(trials.map((trial) => trial[field]))].filter(Boolean).sort();
  if (values.length) addFilter(field, FILTER_NAMES[field] ?? field[0].toUpperCase() + field.slice(1), values);
}
for (const { column, values } of index.splits) addFilter(`by-${column}`, `By ${column}`, values);

byId("search").addEventListener("input", () => go(filters(), "typing"));
byId("search").addEventListener("keydown", async (event) => {
  if ((event.key !== "ArrowDown" && event.key !== "Enter") || event.isComposing) return;
  event.preventDefault();
  await follow();
  focusList();
});
byId("clear").addEventListener("click", () => go({}));
byId("drop-cell").addEventListener("click", () => go({ ...filters(), cell: null }).then(focusList));
addEventListener("resize", spellOutChoices);

// The list

function focusList() {
  listedTrial()?.focus({ preventScroll: true });
  listedTrial()?.scrollIntoView({ block: "nearest" });
}

byId("list").addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  await go(addressOf(trials[button.dataset.number]), "opening");
  // On a narrow screen it stands below the list, and on a low one its start may be above the screen's.
  const { top } = byId("trial").getBoundingClientRect();
  if (byId("trial").offsetLeft === byId("list").offsetLeft) reveal();
  else if (top < 0 || top > 0.6 * innerHeight) byId("panes").scrollIntoView();
});
byId("list").addEventListener("keydown", (event) => {
  const place = state.matches.findIndex((trial) => trial.number === Number(event.target.dataset.number));
  const wanted = { ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: state.matches.length - 1 }[event.key];
  if (wanted === undefined || modified(event)) return;
  event.preventDefault(); // at either end too, where the key would scroll the focus away
  if (state.matches[wanted]) go(addressOf(state.matches[wanted]), "walking");
  focusList();
});
for (const [id, turn] of [["previous", 0], ["next", 2]]) {
  byId(id).addEventListener("click", async () => {
    await go({ ...filters(), page: state.page + turn > 1 && state.page + turn });
    if (byId(id).disabled) focusList();
  });
}

// Links

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (modified(event) || (!link && !getSelection().isCollapsed)) return;
  // A split's row is one link to its trials, and a count's whole cell is one to its own.
  const near = link ?? event.target.closest("tr")?.querySelector("a.to-trials") ?? event.target.closest("td")?.querySelector("a");
  const cell = event.target.closest("[data-cell]")?.dataset.cell;
  if (!near && !cell) return;
  event.preventDefault();
  const values = near ? address(near.hash) : { cell };
  followLink(values.section ? { ...address(), ...values } : values); // a section keeps the filters and the trial
});

for (const table of document.querySelectorAll("table.heat")) {
  table.tBodies[0].querySelector("td").tabIndex = 0;
  table.addEventListener("focusin", ({ target }) => {
    for (const other of table.querySelectorAll("[tabindex]")) if (other !== target) other.tabIndex = -1;
    target.tabIndex = 0;
  });
  table.addEventListener("keydown", (event) => {
    const cell = event.target;
    if (modified(event)) return; // Alt and an arrow is Back
    if (event.key === "Enter" || event.key === " ") cell.click();
    else if (event.key in ARROWS) {
      const [down, right] = ARROWS[event.key];
      const next = table.rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
      if (next) next.tabIndex = -1;
      next?.focus();
    } else return;
    event.preventDefault();
  });
}

addEventListener("popstate", arrive);
addEventListener("pageshow", (event) => event.persisted || arrive());
