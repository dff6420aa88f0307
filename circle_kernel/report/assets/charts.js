// One resource over time, against its limit.
"use strict";

const CHART_NAMES = { cpu: "CPU time", memory: "Memory", disk: "Disk", files: "Files", processes: "Processes", output: "Output" };

function amount(resource, value) {
  const rounded = (number) => Number(number.toPrecision(4)).toLocaleString("en");
  if (resource === "cpu") return `${rounded(value)} s`;
  if (resource === "files" || resource === "processes") return value.toLocaleString("en");
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function chart(name, { peak, limit, levels, breach }, time) {
  const [width, top, floor] = [220, 16, 96];
  const y = (value) => floor - ((floor - top) * value) / Math.max(peak, limit);
  const xs = Array.from(bytes(time.levels), (level) => (width * level) / 255);
  const points = Array.from(bytes(levels), (level, place) => `${xs[place]},${y((peak * level) / 255)}`).join(" ");
  const summary = `${name === "cpu" ? "used" : "sampled peak"} ${amount(name, peak)}`;
  // A request that is refused adds nothing to the curve, so only this shows it.
  const x = breach && Math.min(width - 6, Math.max(6, (width * breach.t_s) / (time.peak || 1)));
  const mark = breach ? [
    draw("path", { class: "breach", d: `M${x},${floor}V${y(limit)}m-5,-5l10,10m0,-10l-10,10` }),
    draw("text", { class: "breach-words", x: x + (x > width / 2 ? -9 : 9), y: y(limit) + 14, "text-anchor": x > width / 2 ? "end" : "start" }, breach.words),
  ] : [];
  return make("figure", {},
    make("figcaption", {}, make("b", {}, CHART_NAMES[name]), ` ${summary}`),
    draw("svg", { viewBox: `0 0 ${width} 112`, role: "img", "aria-label": `${CHART_NAMES[name]} over time${breach ? `; ${breach.words}` : ""}` },
      draw("polygon", { class: "area", points: `${xs[0]},${floor} ${points} ${xs.at(-1)},${floor}` }),
      draw("line", { class: "zero", x1: 0, x2: width, y1: floor, y2: floor }),
      draw("line", { class: "limit", x1: 0, x2: width, y1: y(limit), y2: y(limit) }),
      draw("polyline", { class: "curve", points }),
      ...mark,
      draw("text", { x: 0, y: y(limit) - 4 }, `limit ${amount(name, limit)}`),
      draw("text", { x: 0, y: 109 }, "0"),
      draw("text", { x: width, y: 109, "text-anchor": "end" }, amount("cpu", time.peak))));
}
