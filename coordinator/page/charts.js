// Elements, units and charts for farsync's pages, over Chart.js. Strings only ever become text
// nodes or pixels, so a name cannot turn into markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

// element("p.soft", "text", child, [more children]); what is null or false is left out.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

// ---- Units

// Making one takes far longer than using it.
const NUMBER_FORMATS = {};
for (const count of [2, 3, 4]) {
  NUMBER_FORMATS[count] = new Intl.NumberFormat("en-US", { maximumSignificantDigits: count });
}
const digits = (value, count = 3) => NUMBER_FORMATS[count].format(value);

function withPrefix(value, unit) {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(Math.abs(value) * 1.0005) / 3)));
  return `${digits(value / 1000 ** power)} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

// The unit in which a duration reads best, as [name, seconds].
const timeUnit = (seconds) =>
  [
    ["days", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, size]) => seconds >= 3 * size) ?? ["s", 1];

const format = {
  number: (value) => digits(value, 4),
  count: (value) => Math.round(value).toLocaleString("en-US"),
  bytes: (value) => withPrefix(value, "B"),
  bandwidth: (value) => withPrefix(value, "bit/s"),
  percent: (share) => `${digits(100 * share)}%`,
  usd: (value) =>
    `$${value < 0.01 ? digits(value, 2) : value < 100 ? value.toFixed(2) : digits(value)}`,
  duration(seconds) {
    const [unit, size] = seconds > 0 && seconds < 1 ? ["ms", 0.001] : timeUnit(seconds);
    return `${digits(seconds / size)} ${unit}`;
  },
};

// ---- Charts

const COLORS = [
  "#1f63c6",
  "#e8710a",
  "#12946b",
  "#c5306b",
  "#7b4fc9",
  "#0aa2c0",
  "#a88a00",
  "#8c564b",
  "#e377c2",
  "#6a9a1f",
  "#223a7a",
  "#d62728",
];

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.color = "#5a6675";
Chart.defaults.borderColor = "#eceff3";

// An axis is {title, format, log, ticks, min, max, ragged}, where `ticks` fixes the values to mark,
// and `ragged` leaves its ends unmarked unless they are round.
function scaleOf(axis) {
  const scale = {
    type: axis.log ? "logarithmic" : "linear",
    min: axis.min,
    max: axis.max,
    title: { display: true, text: axis.title, color: "#1b2430", font: { size: 13 } },
    ticks: { callback: axis.format, maxRotation: 0, maxTicksLimit: 12, autoSkipPadding: 14 },
  };
  if (axis.ragged) scale.ticks.includeBounds = false;
  if (axis.ticks || axis.log) {
    scale.afterBuildTicks = (built) => {
      const values = axis.ticks ?? roundValues(built.min, built.max);
      if (values.length > 1 || axis.ticks) built.ticks = values.map((value) => ({ value }));
    };
  }
  return scale;
}

// Powers of ten, with their doubles and halves where those are few.
function roundValues(min, max) {
  const values = [];
  for (let power = Math.floor(Math.log10(min)); 10 ** power <= max; power++) {
    for (const factor of max / min > 300 ? [1] : [1, 2, 5]) values.push(factor * 10 ** power);
  }
  return values.filter((value) => min <= value && value <= max);
}

// Draws what Chart.js does not: each point's spread, the rules at moments of note, and the rings
// and names of marked points.
const annotations = {
  id: "annotations",
  beforeDatasetsDraw({ ctx, scales: { x, y }, chartArea: area }, _, { all, rules }) {
    ctx.save();
    ctx.beginPath();
    ctx.rect(area.left, area.top, area.width, area.height);
    ctx.clip();
    ctx.fillStyle = "#b3261e66";
    for (const at of rules()) ctx.fillRect(x.getPixelForValue(at), area.top, 1, area.height);
    for (const { points, color, band } of all()) {
      const edge = (key) =>
        points.map((p) => [x.getPixelForValue(p.x), y.getPixelForValue(p[key] ?? p.y)]);
      const [low, high] = [edge("least"), edge("most")];
      ctx.beginPath();
      if (band) {
        for (const corner of [...low, ...high.reverse()]) ctx.lineTo(...corner);
        ctx.fillStyle = `${color}26`;
        ctx.fill();
        continue;
      }
      low.forEach(([at, bottom], i) => {
        ctx.rect(at, bottom, 0, high[i][1] - bottom);
        for (const end of [bottom, high[i][1]]) ctx.rect(at - 3.5, end, 7, 0);
      });
      ctx.strokeStyle = color;
      ctx.stroke();
    }
    ctx.restore();
  },
  afterDatasetsDraw({ ctx, scales: { x, y }, chartArea: area }, _, { all }) {
    ctx.save();
    ctx.font = `12px ${Chart.defaults.font.family}`;
    ctx.fillStyle = "#1b2430";
    ctx.strokeStyle = "#d9940a";
    ctx.lineWidth = 2;
    const points = all()
      .flatMap((series) => series.points)
      .map((point) => ({
        ...point,
        px: x.getPixelForValue(point.x),
        py: y.getPixelForValue(point.y),
      }));
    const taken = points.map(({ px, py }) => [px - 6, py + 4, 12]); // Left, baseline and width.
    for (const { px, py, marked, tag } of points) {
      if (marked) {
        ctx.beginPath();
        ctx.arc(px, py, 7, 0, 2 * Math.PI);
        ctx.stroke();
      }
      if (!tag) continue;
      const { width } = ctx.measureText(tag);
      const free = ([left, base]) =>
        left > area.left &&
        left + width < area.right &&
        base > area.top + 10 &&
        base < area.bottom &&
        taken.every(
          ([l, b, w]) => left > l + w + 4 || l > left + width + 4 || Math.abs(b - base) > 14,
        );
      const lefts = [px - width / 2, px + 12, px - 12 - width];
      const place = [py - 13, py + 22, py + 4]
        .flatMap((base) => lefts.map((left) => [left, base]))
        .find(free);
      if (!place) continue;
      taken.push([...place, width]);
      ctx.fillText(tag, ...place);
    }
    ctx.restore();
  },
};

// A figure with a chart and its legend. A series is {label, color, points, dash, band, unjoined},
// and a point {x, y, least, most, marked, tag, name}. Its spread shows as a band or as whiskers.
// `rules` are values of x to mark. An `earlier` figure is updated in place, and keeps its tooltip.
function figure({ title, x, y, series, note, rules = [] }, earlier) {
  const drawable = (point) => Number.isFinite(point.y) && (!x.log || point.x > 0);
  const drawn = series
    .map((each) => ({ ...each, points: each.points.filter(drawable) }))
    .filter((each) => each.points.length > 0);
  if (drawn.length === 0) return null;

  const extremes = drawn.flatMap((each) =>
    each.points.flatMap((p) => [p.least ?? p.y, p.most ?? p.y]),
  );
  const [least, most] = [Math.min(...extremes), Math.max(...extremes)];
  const margin = (most - least) * 0.02;
  const isCurve = ({ band, points }) => band && points.length > 1; // The others show as dots.
  const canvas = earlier?.querySelector("canvas") ?? element("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${y.title} against ${x.title}`);
  const config = {
    type: "scatter",
    data: {
      datasets: drawn.map((each) => ({
        label: each.label,
        data: each.points,
        showLine: !each.unjoined,
        borderColor: each.color,
        backgroundColor: each.color,
        borderDash: each.dash,
        borderWidth: each.dash ? 1.5 : 2,
        pointRadius: isCurve(each) ? 0 : 3,
        clip: isCurve(each) ? 0 : 10,
      })),
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", intersect: false },
      layout: { padding: { top: 10, right: 10 } },
      scales: {
        x: scaleOf(x),
        y: { ...scaleOf(y), suggestedMin: least - margin, suggestedMax: most + margin },
      },
      plugins: {
        legend: false,
        annotations: { all: () => drawn, rules: () => rules },
        tooltip: {
          callbacks: {
            label: ({ dataset, raw }) =>
              `${raw.name ?? dataset.label}: ${y.format(raw.y)} at ${x.format(raw.x)}`,
          },
        },
      },
    },
    plugins: [annotations],
  };
  // A chart takes its size from the page, so it waits until the caller has put it there.
  queueMicrotask(() => {
    const chart = Chart.getChart(canvas);
    if (chart) Object.assign(chart, { data: config.data, options: config.options }).update();
    else new Chart(canvas, config);
  });

  const legend = drawn
    .filter((each) => each.label)
    .map(({ label, color, dash }) => {
      const swatch = element("span.swatch");
      swatch.style.borderTopColor = color;
      if (dash) swatch.style.borderTopStyle = dash[0] > 3 ? "dashed" : "dotted";
      return element("span", swatch, label);
    });
  const box =
    earlier ??
    element(
      "figure",
      element("h3"),
      element("div.plot", canvas),
      element("div.legend"),
      element("div.soft"),
    );
  const [heading, , key, footnote] = box.children;
  heading.textContent = title;
  key.replaceChildren(...legend);
  footnote.textContent = note || "";
  return box;
}

// Replaces an element's content, and frees the charts that were in it.
function redraw(parent, ...children) {
  for (const canvas of parent.querySelectorAll("canvas")) Chart.getChart(canvas)?.destroy();
  parent.replaceChildren(...element("div", children).childNodes);
}

function table(headings, rows) {
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell) => element(tag, cell)),
    );
  return element(
    "div.table",
    element(
      "table",
      row("th", headings),
      rows.map((cells) => row("td", cells)),
    ),
  );
}
