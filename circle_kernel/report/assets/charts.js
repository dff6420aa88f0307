// Each resource over a trial's time, against its limit.
"use strict";

const CHART_NAMES = { cpu: "CPU time", memory: "Memory", disk: "Disk", files: "Files", processes: "Processes", output: "Output", wall: "Cell time" };

function amount(resource, value) {
  const rounded = (number) => Number(number.toPrecision(4)).toLocaleString("en");
  if (resource === "cpu" || resource === "wall") return `${rounded(value)} s`;
  if (resource === "files" || resource === "processes") return value.toLocaleString("en");
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function charts({ time, series, wall }) {
  const end = Math.max(time.peak, ...wall.cells.map(([start, length]) => start + length));
  // A deadline far ahead would flatten every curve. The wall limit's own chart always has its line.
  const deadlines = wall.deadlines.filter((at) => at <= 2 * end);
  const axis = { until: Math.max(end, ...deadlines), deadlines, wall: wall.limit };
  const times = Array.from(bytes(time.levels), (level) => (time.peak * level) / 255);
  const sampled = Object.entries(series).map(([name, each]) =>
    chart(name, each, Array.from(bytes(each.levels), (level, place) => [times[place], (each.peak * level) / 255]), axis));
  if (!wall.cells.length) return sampled;
  const rises = wall.cells.flatMap(([start, length]) => [[start, 0], [start + length, length], [start + length, 0]]);
  const peak = Math.max(...wall.cells.map(([, length]) => length));
  return [...sampled, chart("wall", { ...wall, peak }, rises, { ...axis, deadlines: [] })];
}

function chart(name, { peak, limit, breach }, values, { until, deadlines, wall }) {
  const [width, top, floor] = [170, 16, 96];
  const x = (seconds) => ((width - 1) * seconds) / (until || 1);
  const y = (value) => floor - ((floor - top) * value) / Math.max(peak, limit);
  const points = values.map(([seconds, value]) => `${x(seconds)},${y(value)}`).join(" ");
  const summary = `${{ cpu: "used", wall: "longest" }[name] ?? "sampled peak"} ${amount(name, peak)}`;
  const beside = (at, gap) => ({ x: at + (at > width / 2 ? -gap : gap), "text-anchor": at > width / 2 ? "end" : "start" });
  // A request that is refused adds nothing to the curve, so only this shows it.
  const hit = breach && Math.min(width - 6, Math.max(6, x(breach.t_s)));
  const mark = breach ? [
    draw("path", { class: "breach", d: `M${hit},${floor}V${y(limit)}m-5,-5l10,10m0,-10l-10,10` }),
    draw("text", { class: "breach-words", y: y(limit) + 14, ...beside(hit, 9) }, breach.words),
  ] : [];
  return make("figure", {},
    make("figcaption", {}, make("b", {}, CHART_NAMES[name]), ` ${summary}`),
    draw("svg", { viewBox: `0 0 ${width} 112`, role: "img", "aria-label": `${CHART_NAMES[name]} over time${breach ? `; ${breach.words}` : ""}` },
      draw("polygon", { class: "area", points: `${x(values[0][0])},${floor} ${points} ${x(values.at(-1)[0])},${floor}` }),
      draw("line", { class: "zero", x1: 0, x2: width, y1: floor, y2: floor }),
      draw("line", { class: "limit", x1: 0, x2: width, y1: y(limit), y2: y(limit) }),
      ...deadlines.map((at) => draw("line", { class: "limit wall", x1: x(at), x2: x(at), y1: top, y2: floor })),
      draw("polyline", { class: "curve", points }),
      ...mark,
      ...deadlines.slice(0, 1).map((at) => draw("text", { class: "wall", y: 56, ...beside(x(at), 4) }, `wall limit ${amount("wall", wall)}`)),
      draw("text", { x: 0, y: y(limit) - 4 }, `${name === "wall" ? "wall " : ""}limit ${amount(name, limit)}`),
      draw("text", { x: 0, y: 109 }, "0"),
      draw("text", { x: width, y: 109, "text-anchor": "end" }, amount("wall", until))));
}
