// The charts of a sweep's report, from the `data` that report.cpp writes, drawn by charts.js.
"use strict";

const { axes, settings, metric, goal } = data;
const simulated = data.method === "simulation";
const grid = settings.filter((setting) => setting.kind === "grid");
const varied = axes
  .map((axis, index) => ({ ...axis, index }))
  .filter((axis) => axis.values.length > 1);
const hidden = axes.map(() => new Set());

const finalName = metric.heldOut ? "held-out loss" : `final ${metric.name}`;
const runningName = metric.heldOut ? "training loss" : metric.name;
const metricUnit = metric.heldOut ? "nats per byte" : "as reported";
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const lastWord = (key) => key.split(".").at(-1);
const shortKey = (key) =>
  varied.filter((axis) => lastWord(axis.key) === lastWord(key)).length > 1 ? key : lastWord(key);
const labelOn = (some, setting) =>
  some.map((axis) => `${shortKey(axis.key)} ${setting.values[axis.index]}`).join(", ");

for (const setting of settings) {
  const own = labelOn(
    varied.filter((axis) => setting.values[axis.index]),
    setting,
  );
  const name = setting.kind === "grid" ? null : setting.kind;
  setting.name = [name, own].filter(Boolean).join(", ") || setting.label;
}

function groupBy(some, items) {
  const groups = new Map();
  for (const item of items) {
    const label = labelOn(some, item);
    groups.set(label, [...(groups.get(label) ?? []), item]);
  }
  return [...groups];
}

const least = (items, ...costs) =>
  [...items].sort((a, b) => costs.map((cost) => cost(a) - cost(b)).find(Boolean) ?? 0)[0];
const badness = (setting) => (metric.maximize ? -1 : 1) * setting.metric.mean;
const baselinesOf = (shown) =>
  [...new Set(shown.flatMap((each) => each.baselines))].map((i) => settings[i]);
const baselineStyle = ({ kind }) =>
  kind === "solo" ? { color: "#8a94a3", dash: [2, 3] } : { color: "#1b2430", dash: [7, 4] };
const pointOf = (x, spread) => ({ x, y: spread?.mean, least: spread?.least, most: spread?.most });

// ---- Axes

const Y = {
  metric: { title: `${finalName} (${metricUnit})`, format: format.number },
  utilization: {
    title: "utilization (% of time spent training)",
    format: format.percent,
    min: 0,
    max: 1,
  },
};
const BYTES = { title: "sent between regions (bytes, log scale)", format: format.bytes, log: true };

function logAxis(axis, values) {
  return { ...axis, log: true, min: Math.min(...values) / 1.3, max: Math.max(...values) * 1.3 };
}

// The scale for one key of the grid, with `at`, which places a setting on it.
function gridAxis(axis) {
  const place = (setting) => axis.values.indexOf(setting.values[axis.index]);
  if (!axis.quantity) {
    const ticks = axis.values.map((_, i) => i);
    return {
      title: axis.key,
      format: (i) => axis.values[i],
      ticks,
      min: -0.4,
      max: ticks.length - 0.6,
      at: place,
    };
  }
  const scale =
    axis.quantity === "interval"
      ? { title: "sync interval, every (steps, log scale)", format: format.count }
      : { title: `${axis.key} (bit/s, log scale)`, format: format.bandwidth };
  const ticks = axis.numbers.length <= 10 ? [...axis.numbers].sort((a, b) => a - b) : undefined;
  return { ...logAxis(scale, axis.numbers), ticks, at: (setting) => axis.numbers[place(setting)] };
}

// ---- Figures

// A chart has as many lines as there are colours.
function limited(items) {
  const note =
    items.length > COLORS.length &&
    `${COLORS.length} of ${items.length} lines are drawn. Switch values off above to see the others.`;
  return [items.slice(0, COLORS.length), note];
}

// A baseline that is the same all along the axis is a level. One that is not is a line.
function baselineSeries(shown, key, x) {
  const users = (baseline) =>
    shown.filter((each) => each.baselines.some((i) => settings[i] === baseline));
  const isLevel = (baseline) => x.index === undefined || !baseline.values[x.index];
  const all = baselinesOf(shown).filter(
    (each) => each[key] && (key !== "utilization" || each.kind !== "solo"),
  );
  const lines = new Map();
  for (const baseline of all) {
    const others = varied.filter((axis) => axis.index !== x.index && baseline.values[axis.index]);
    const label = [baseline.kind, labelOn(others, baseline)].filter(Boolean).join(", ");
    if (!lines.has(label))
      lines.set(label, { label, ...baselineStyle(baseline), band: true, points: [] });
    const xs = isLevel(baseline) ? [x.min, x.max] : [x.at(users(baseline)[0])];
    lines.get(label).points.push(...xs.map((at) => pointOf(at, baseline[key])));
  }
  for (const line of lines.values()) line.points.sort((a, b) => a.x - b.x);
  return [...lines.values()].slice(0, 6);
}

function against(axis, key, title, shown) {
  const x = { ...gridAxis(axis), index: axis.index };
  const [groups, note] = limited(
    groupBy(
      varied.filter((other) => other !== axis),
      shown,
    ),
  );
  const series = groups.map(([label, members], i) => ({
    label: label || "farsync",
    color: COLORS[i],
    points: members
      .map((each) => ({ ...pointOf(x.at(each), each[key]), name: each.name }))
      .sort((a, b) => a.x - b.x),
  }));
  for (const baseline of baselineSeries(
    groups.flatMap(([, members]) => members),
    key,
    x,
  )) {
    const owner = series.find(({ label }) => baseline.label.endsWith(`, ${label}`));
    series.push({ ...baseline, color: owner?.color ?? baseline.color });
  }
  return figure({
    title: `${title} against ${axis.quantity ?? axis.key}`,
    x,
    y: Y[key],
    series,
    note,
  });
}

function tradeOff(title, along, scale, key, shown) {
  const known = shown.filter((each) => each[key] && each[along]?.mean > 0);
  if (known.length === 0) return null;
  const xs = known.map((each) => each[along].mean);
  const x = scale.log ? logAxis(scale, xs) : scale;
  const choices = varied.filter((axis) => axis.choice);
  const [groups, note] = limited(
    groupBy(
      varied.filter((axis) => !axis.choice),
      known,
    ),
  );
  const series = groups.map(([label, members], i) => ({
    label: label || "farsync",
    color: COLORS[i],
    unjoined: true,
    points: members.map((each) => ({
      ...pointOf(each[along].mean, each[key]),
      name: each.name,
      marked: each.best,
      tag: (known.length <= 12 || (each.best && known.length <= 24)) && labelOn(choices, each),
    })),
  }));
  if (key === "metric") series.push(...baselineSeries(known, key, x));
  return figure({ title, x, y: Y[key], series, note });
}

function curves(shown) {
  const ranked = shown.filter((each) => each.curve.length > 0).sort((a, b) => b.best - a.best);
  const [chosen, note] = limited(ranked);
  if (chosen.length === 0) return [];
  const lines = [
    ...shown.filter((each) => chosen.includes(each)).map((each, i) => [each, { color: COLORS[i] }]),
    ...baselinesOf(chosen)
      .slice(0, 6)
      .map((each) => [each, baselineStyle(each)]),
  ];
  const lengths = lines.flatMap(([each]) => each.curve.slice(-1).map((row) => row[1]));
  const [unit, size] = timeUnit(Math.max(...lengths));
  const time =
    Math.max(...lengths) > 5 * Math.min(...lengths)
      ? { title: `since the first step (${unit}, log scale)`, format: format.number, log: true }
      : { title: `since the first step (${unit})`, format: format.number, min: 0 };
  const draw = (name, x, column, { divisor = 1, from = 0 } = {}) =>
    figure({
      title: `${capital(runningName)} against ${name}`,
      x,
      y: { title: `${runningName} (${metricUnit})`, format: format.number },
      note,
      series: lines.map(([{ name: label, curve }, style]) => ({
        label,
        ...style,
        band: true,
        points: curve
          .filter((row) => row[0] >= from * curve.at(-1)[0])
          .map((row) => ({ x: row[column] / divisor, y: row[3], least: row[4], most: row[5] })),
      })),
    });
  const steps = { title: "training (steps)", format: format.count };
  return [
    draw("steps", { ...steps, min: 0 }, 0),
    draw("steps: the last third", steps, 0, { from: 2 / 3 }),
    draw("time", time, 1, { divisor: size }),
    draw("bytes", BYTES, 2),
  ];
}
