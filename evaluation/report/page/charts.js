"use strict";
// Elements are only ever built here. Strings become text nodes, so nobody's text is read as markup.
function element(namespace, name, attributes, children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[key] = value;
    else node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const html = (name, attributes = {}, ...children) => element("1999/xhtml", name, attributes, children);
const svg = (name, attributes = {}, ...children) => element("2000/svg", name, attributes, children);
const box = (name, ...children) => html(name, {}, children);

const percent = (fraction) => (fraction == null ? "\u2013" : `${(100 * fraction).toFixed(1)}%`);
const signed = (value) => `${value > 0 ? "+" : ""}${value.toFixed(2)}`;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const stretch = (from, to) => ({ style: `left:${100 * from}%;width:${100 * (to - from)}%` });

function short(value) {
  if (value && Math.abs(value) < 0.001) return value.toExponential(1);
  return Math.abs(value) >= 100 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(3)));
}

function clock(seconds) {
  const tenths = Math.round(seconds * 10), rest = (tenths % 600) / 10;
  return tenths < 1200 ? `${tenths / 10} s` : `${Math.floor(tenths / 600)}:${rest < 10 ? "0" : ""}${rest}`;
}

// Rows of [label, {accuracy, interval, questions}].
function bars(title, rows) {
  const row = ([label, { accuracy, interval, questions }]) => box("tr",
    box("td", label),
    box("td", interval && html("div.bar", { title: `95% interval: ${interval.map(percent).join(" to ")}` },
      html("i", stretch(0, accuracy)), html("u", stretch(...interval)))),
    box("td", percent(accuracy)),
    box("td.dim", `of ${questions}`));
  return box("section.card", box("h2", title), box("div.scroll", box("table.bars", rows.map(row))));
}

// Points of [step, value]. Pointing at the curve shows the nearest value.
function curve(name, points) {
  const [left, right, top, bottom] = [46, 296, 6, 96];
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const [low, high] = [Math.min, Math.max].map((pick) => points.reduce((a, p) => pick(a, p[1]), points[0][1]));
  const x = (step) => left + (right - left) * (last > first ? (step - first) / (last - first) : 0.5);
  const y = (value) => bottom - (bottom - top) * (high > low ? (value - low) / (high - low) : 0.5);
  const [marker, reading] = [svg("circle", { r: 3 }), box("small")];
  const mark = ([step, value]) => {
    marker.setAttribute("cx", x(step));
    marker.setAttribute("cy", y(value));
    reading.textContent = ` ${short(value)} at step ${step}`;
  };
  const onpointermove = (event) => {
    const at = (300 * event.offsetX) / event.currentTarget.clientWidth;
    mark(points.reduce((a, b) => (Math.abs(x(b[0]) - at) < Math.abs(x(a[0]) - at) ? b : a)));
  };
  mark(points.at(-1));
  return box("div.curve", box("p", name, reading),
    svg("svg", { viewBox: "0 0 300 114", role: "img", "aria-label": name, onpointermove },
      [...new Set([low, (low + high) / 2, high])].map((value) => [
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 5, y: y(value) + 4, "text-anchor": "end" }, short(value))]),
      [...new Set([first, last])].map((step) =>
        svg("text", { x: x(step), y: 111, "text-anchor": step > first ? "end" : "start" }, String(step))),
      svg("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
      marker));
}

function curves(metrics) {
  const series = new Map();
  for (const entry of metrics.filter((entry) => !("train_runtime" in entry))) {
    for (const [name, value] of Object.entries(entry)) {
      if (typeof value !== "number" || ["step", "epoch", "format_version"].includes(name)) continue;
      if (!series.has(name)) series.set(name, []);
      series.get(name).push([entry.step, value]);
    }
  }
  const terms = [...series.keys()].filter((name) => name.startsWith("reward/"));
  const leading = ["reward", "accuracy", "eval_accuracy", "frames", "turns", "invalid_rate", "kl", "loss", ...terms];
  const others = [...series.keys()].filter((name) => !leading.includes(name));
  const grid = (names) => box("div.curves", names.map((name) => series.has(name) && curve(name, series.get(name))));
  return box("section.card", box("h2", "Training"), series.size ? grid(leading) : box("p.dim", "No step was logged."),
    others.length > 0 && box("details", box("summary", plural(others.length, "more curve")), grid(others)));
}
