// Lays out the status page. A live one asks its coordinator for news every second.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const SHOWN_TROUBLES = 6;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const dotted = (phrases) => phrases.filter(Boolean).join(" · ");
const colorOf = (index) => COLORS[index % COLORS.length];
const orDash = (value, show) => (isNumber(value) ? show(value) : "–");
const isTraining = (status) => status.state === "running";
const isOpen = (status) => isTraining(status) || status.state === "joining";

// Over the regions that are training, or over all of them if none is.
function meanOf({ regions }, pick) {
  const live = regions.filter((region) => region.state === "live");
  const values = (live.length > 0 ? live : regions).map(pick).filter(isNumber);
  return values.length > 0 ? sum(values) / values.length : null;
}

// ---- The present

function banner({ level, title, lines }, waitingFor) {
  const more = lines.length - SHOWN_TROUBLES;
  return element(
    `div.verdict.is-${level}`,
    element("strong", title),
    waitingFor && element("span.waiting", sentence(waitingFor)),
    lines.slice(0, SHOWN_TROUBLES).map((line) => element("div", line)),
    more > 0 && element("div", `And ${more} more.`),
  );
}

function tiles(status, history) {
  const { regions, step } = status;
  const tile = (label, value, ...notes) =>
    element(
      "div.card",
      element("div.soft", label),
      element("strong", value),
      element("div.soft", dotted(notes)),
    );
  const total = Math.max(0, ...regions.map((region) => region.total_steps));
  const speed = meanOf(status, (region) => region.speed);
  const hasTimeLeft = isTraining(status) && speed && total > step;
  const progress = tile(
    "Step",
    format.count(step),
    total > 0 && `of ${format.count(total)}`,
    hasTimeLeft && `${format.duration(Math.ceil((total - step) / speed))} left`,
  );
  if (total > 0) progress.append(Object.assign(element("progress"), { max: total, value: step }));

  const loss = meanOf(status, (region) => region.metrics.loss);
  const lately = meanOf(status, (region) => region.utilization);
  const priced = regions.filter((region) => isNumber(region.usd));
  const cost = format.usd(sum(priced.map((region) => region.usd)));
  const assumed = priced.find((region) => region.assumed_price)?.assumed_price;
  const caveat = assumed ? `, at an assumed ${format.usd(assumed)} a GiB` : "";
  const fault = history.notes.findLast((note) => note.fault);
  return element(
    "div.tiles",
    progress,
    tile("Loss", orDash(loss, format.number), isNumber(loss) ? "mean of regions" : "not reported"),
    tile(
      "Utilization",
      step > 0 ? format.percent(status.utilization) : "–",
      isTraining(status) && isNumber(lately) ? `${format.percent(lately)} of late` : "of the run",
    ),
    tile(
      "Round",
      format.count(status.round),
      status.round_interval > 0 && `one every ${format.duration(status.round_interval)}`,
    ),
    tile(
      "Sent between regions",
      format.bytes(sum(regions.map((region) => region.up + region.down))),
      priced.length > 0 && `${cost} of egress${caveat}`,
    ),
    tile(
      "Faults",
      format.count(status.faults),
      fault && `the last at ${format.duration(fault.time)}`,
    ),
  );
}

// Timed from the trainer's side, so only once the region has reported that round.
function lastOffer(rounds, name) {
  const known = rounds.map((round) => partIn(round, name));
  const { upload, adoption } = known.findLast((part) => part.upload && part.adoption) ?? {};
  if (!upload) return "–";
  return `${format.bytes(upload.bytes)} in ${format.duration(upload.ended - adoption.offering)}`;
}

function regionTable(status, history) {
  const row = (region, index) => {
    const swatch = element("span.chip");
    swatch.style.background = colorOf(index);
    const about = [
      region.location !== region.name && region.location,
      region.device && `${format.count(region.ranks)} × ${region.device}`,
      region.rejoins > 0 && `rejoined ${region.rejoins === 1 ? "once" : `${region.rejoins} times`}`,
    ];
    const { loss } = region.metrics;
    return [
      [swatch, element("b", region.name), " ", element("span.soft", dotted(about))],
      Object.assign(element(`span.state.${region.state}`, region.state), { title: region.reason }),
      format.count(region.step),
      loss === null ? element("span.bad", "not finite") : orDash(loss, format.number),
      orDash(region.speed, digits),
      orDash(region.utilization, format.percent),
      orDash(region.rtt, format.duration),
      lastOffer(history.rounds, region.name),
      format.bytes(region.up),
      format.bytes(region.down),
      orDash(region.usd, format.usd),
    ];
  };
  const headings = ["region", "state", "step", "loss", "steps/s", "utilization"];
  const link = ["round trip", "last offer", "up", "down", "egress"];
  return table([...headings, ...link], status.regions.map(row));
}

// ---- The past

// What figure() takes, for each chart. `metric` names the trainer's metric to show beside the loss.
function chartsOf(status, history, metric) {
  const [unit, size] = timeUnit(history.now);
  const x = { title: `run time (${unit})`, format: (at) => digits(at, 4), min: 0 };
  Object.assign(x, { max: history.now / size, ragged: true });
  const line = (label, color, points = []) => ({
    label,
    color,
    band: true,
    points: points.map(([time, y, least, most]) => ({ x: time / size, y, least, most })),
  });
  const chart = (title, y, pick, note) => ({
    title,
    x,
    y: { format: format.number, ...y },
    note,
    rules: history.notes.filter((each) => each.fault).map((each) => each.time / size),
    series: status.regions.map(({ name }, i) =>
      line(name, colorOf(i), history.regions[i] && pick(history.regions[i])),
    ),
  });
  const reported = (name) =>
    chart(name === "loss" ? "Loss" : name, { title: name }, ({ metrics }) =>
      Object.hasOwn(metrics, name) ? metrics[name] : [],
    );
  const distance = { title: "RMS for a weight", min: 0 };
  const apart = chart(
    "Drift from each other",
    distance,
    (region) => region.from_others,
    "About 1.4 times the drift from the anchor if they move independently; 0 if alike.",
  );
  if (apart.series.length === 2) {
    const [one, other] = apart.series; // They are the same line.
    apart.series = [{ ...one, label: `between ${one.label} and ${other.label}`, color: "#5a6675" }];
  }
  const lag = chart(
    "Whom rounds wait for",
    { title: "after the first offer", format: format.duration, min: 0 },
    (region) => region.lag,
    "When each region's offer was whole. A lockstep round waits for the highest line.",
  );
  lag.series.push({ ...line("update ready", "#5a6675", history.round_duration), dash: [5, 3] });
  return [
    reported("loss"),
    chart("Speed", { title: "steps a second", min: 0 }, (region) => region.speed),
    chart(
      "Drift from the anchor",
      distance,
      (region) => region.from_anchor,
      "How far a region's weights have moved when it offers them.",
    ),
    apart,
    lag,
    chart(
      "Utilization",
      { title: "time not spent waiting", format: format.percent, min: 0, max: 1 },
      (region) => region.utilization,
    ),
    chart("Bytes so far", { title: "up and down", format: format.bytes, min: 0 }, (r) => r.bytes),
    metric && reported(metric),
  ];
}

function noteList({ notes }) {
  const row = ({ time, text, fault }) =>
    element(
      fault ? "li.fault" : "li",
      element("span.soft", format.duration(time)),
      element("span", text),
    );
  return notes.length > 0 ? notes.map(row).reverse() : element("li.soft", "Nothing yet.");
}

// ---- The page

const parts = {
  heading: element("header"),
  banner: element("div"),
  figures: element("div.present"),
  picker: element("select"),
  charts: element("div.figures"),
  timeline: element("div"),
  notes: element("ul.card.notes"),
};
const chooser = element("label.soft", "The trainer's other metrics: ", parts.picker);
const drawn = []; // Each chart's figure, once it has had a point.
let { status: latest, history: past } = data;

// What has not changed keeps the reader's selection, and a table stays where it was scrolled to.
function refresh(parent, ...children) {
  const next = element("div", children);
  if (next.innerHTML === parent.innerHTML) return;
  const scrolled = parent.querySelector(".table")?.scrollLeft ?? 0;
  parent.replaceChildren(...next.childNodes);
  if (scrolled > 0) parent.querySelector(".table")?.scrollTo(scrolled, 0);
}

function drawPresent(silence) {
  const kind = latest.simulated ? "simulated run" : data.live ? "live" : "saved";
  const facts = [
    `${latest.regions.length} ${latest.regions.length === 1 ? "region" : "regions"}`,
    latest.parameters > 0 && `${format.count(latest.parameters)} parameters`,
    `${format.duration(Math.round(latest.seconds))} of run time`,
  ];
  refresh(
    parts.heading,
    element("div.eyebrow", `farsync · ${kind}`),
    element("h1", latest.name),
    element("p", dotted(facts)),
  );
  const verdict = verdictOn(latest, past, silence);
  refresh(parts.banner, banner(verdict, silence === null && isOpen(latest) && latest.reason));
  refresh(parts.figures, tiles(latest, past), regionTable(latest, past));
  document.body.classList.toggle("stale", verdict.title === "Stale");
  document.title = `${verdict.title} · ${latest.name} · farsync`;
}

function drawPast() {
  const offered = new Set(["loss", ...[...parts.picker.options].map((option) => option.value)]);
  for (const name of new Set(past.regions.flatMap((region) => Object.keys(region.metrics)))) {
    if (!offered.has(name)) parts.picker.add(new Option(name, name));
  }
  chooser.hidden = parts.picker.length === 0;

  chartsOf(latest, past, parts.picker.value).forEach((chart, i) => {
    const box = chart && figure(chart, drawn[i]);
    if (box && !drawn[i]) parts.charts.insertBefore(box, drawn.slice(i).find(Boolean) ?? null);
    if (box) drawn[i] = box;
    if (drawn[i]) drawn[i].hidden = !box;
  });
  const names = latest.regions.map((region) => region.name);
  refresh(parts.timeline, timeline(past.rounds, names));
  refresh(parts.notes, noteList(past));
}

async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Null if there is none. A coordinator that is replaying its log knows less than this page does.
async function news() {
  try {
    const status = await ask("status.json");
    if (status.state === "starting") return null;
    const same = status.entries === latest.entries && status.state === latest.state;
    return { status, history: same ? past : await ask("history.json") };
  } catch {
    return null;
  }
}

async function follow() {
  for (let heard = performance.now(); ; ) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    const { status, history = past } = (await news()) ?? {};
    const changed = history !== past;
    if (status) [latest, past, heard] = [status, history, performance.now()];
    drawPresent(status || latest.state === "starting" ? null : (performance.now() - heard) / 1000);
    if (changed) drawPast();
  }
}

document.body.classList.add("status");
parts.picker.addEventListener("change", drawPast);
document.body.append(
  parts.heading,
  parts.banner,
  element(
    "main",
    parts.figures,
    element("div.title", element("h2", "Over the run"), chooser),
    element("p", "Bands reach from the least value to the most, and red lines mark faults."),
    parts.charts,
    element("h2", "Timeline of rounds"),
    element("p", "The latest in the event log, each from its first offer, and all on one scale."),
    parts.timeline,
    element("h2", "Faults and events"),
    element("p", "The newest first."),
    parts.notes,
  ),
);
drawPresent(null);
drawPast();
if (data.live) follow();
