// Lays out a sweep's report, around the charts of figures.js.

// ---- Words and numbers

function figuresOf(setting) {
  return [
    setting.metric && `${finalName} ${format.number(setting.metric.mean)}`,
    `${format.percent(setting.utilization.mean)} utilization`,
    `${format.bytes(setting.bytes.mean)} sent`,
    setting.usd && format.usd(setting.usd.mean),
  ]
    .filter(Boolean)
    .join(" · ");
}

// The settings worth naming among rivals, the recommended one first.
function picks(rivals) {
  const busy = rivals.filter((each) => each.utilization.mean >= goal);
  const idle = (each) => -each.utilization.mean;
  const fallback = [
    `Highest utilization (none reaches ${format.percent(goal)})`,
    least(rivals, idle),
  ];
  const atGoal = `at ${format.percent(goal)} utilization or more`;
  if (simulated) {
    const pick = least(
      busy,
      (each) => each.every,
      (each) => -each.precision,
      idle,
    );
    return [pick ? [`Most frequent sync ${atGoal}`, pick] : fallback];
  }
  const top = least(rivals, badness);
  const near = rivals.filter(
    (each) => badness(each) - badness(top) <= 0.01 * Math.abs(badness(top)),
  );
  return [
    busy.length > 0 ? [`Best ${metric.name} ${atGoal}`, least(busy, badness)] : fallback,
    [`Best ${metric.name} at any cost`, top],
    [`Fewest bytes within 1% of that ${metric.name}`, least(near, (each) => each.bytes.mean)],
  ];
}

function cards(shown) {
  const groups = groupBy(
    varied.filter((axis) => !axis.choice),
    shown.filter((each) => each.best),
  );
  const chosen = groups
    .slice(0, 4)
    .flatMap(([, rivals]) => picks(rivals).slice(0, groups.length > 1 ? 1 : 3));
  return element(
    "div.cards",
    chosen.map(([why, setting]) =>
      element(
        "div.card",
        element("div.soft", why),
        element("strong", setting.name),
        element("div.soft", figuresOf(setting)),
      ),
    ),
    groups.length > 4 &&
      element("div.soft", `And ${groups.length - 4} more, starred in the table below.`),
  );
}

function resultsTable(shown) {
  const columns = [
    [finalName, "metric", format.number],
    ["utilization", "utilization", format.percent],
    ["time", "seconds", format.duration],
    ["sent", "bytes", format.bytes],
    ["egress", "usd", format.usd],
  ].filter(([, key]) => settings.some((each) => each[key]));
  const cell = (spread, show) => {
    if (!spread) return "–";
    const [from, to] = [show(spread.least), show(spread.most)];
    return [show(spread.mean), from !== to && element("div.soft", `${from} to ${to}`)];
  };
  return table(
    ["setting", ...columns.map(([name]) => name), "seeds"],
    [...shown, ...baselinesOf(shown)].map((each) => [
      [
        each.name,
        each.best && element("span.best", " ★"),
        each.failures.map(({ seed, error }) => element("div.bad", `Seed ${seed} failed: ${error}`)),
      ],
      ...columns.map(([, key, show]) => cell(each[key], show)),
      `${each.finished} of ${data.seeds}`,
    ]),
  );
}

function section(title, text, figures, ...before) {
  const drawn = figures.filter(Boolean);
  if (drawn.length === 0) return null;
  const body = element("div.figures", drawn);
  if (before.length > 0) body.style.marginTop = "16px";
  return [element("h2", title), element("p", text), before, body];
}

// ---- The page

function draw() {
  const shown = grid.filter((each) => each.values.every((value, i) => !hidden[i].has(value)));
  const spread =
    data.seeds > 1
      ? `Marks are means over ${data.seeds} seeds; whiskers and bands reach from the least to the most.`
      : "With one seed there is no spread to show: add --seeds 3.";
  const best = simulated
    ? `the most frequent and least lossy syncs that reach ${format.percent(goal)} utilization, or else the one that comes nearest`
    : `the settings that no other beats in ${metric.name}, bytes and utilization at once`;
  const missing = [
    ["bandwidth", "wan.bandwidth"],
    ["interval", "sync.every"],
  ]
    .filter(([quantity]) => !varied.some((axis) => axis.quantity === quantity))
    .map(([quantity, key]) => ` To see it against ${quantity}, add --grid ${key}=A,B,C.`);

  redraw(
    main,
    section(
      "Best trade-offs",
      `Gold rings and stars mark ${best}, on the same links and regions. ${spread}`,
      simulated
        ? [tradeOff("Utilization against bytes", "bytes", BYTES, "utilization", shown)]
        : [
            tradeOff(`${capital(finalName)} against bytes`, "bytes", BYTES, "metric", shown),
            tradeOff(
              `${capital(finalName)} against utilization`,
              "utilization",
              Y.utilization,
              "metric",
              shown,
            ),
          ],
      cards(shown),
    ),
    section(
      "What each key does",
      `Utilization is the share of time not spent waiting for synchronisation.${missing.join("")}`,
      varied.flatMap((axis) => [
        against(axis, "metric", capital(finalName), shown),
        against(axis, "utilization", "Utilization", shown),
      ]),
    ),
    section(
      "Through training",
      "The mean of what the regions reported. Baselines train with no long link: solo is one region alone, and every-step is " +
        "all the ranks as one region, with the bytes that its fp32 gradients would take over the links.",
      curves(shown),
    ),
    element("h2", "All settings"),
    element(
      "p",
      simulated
        ? "Predictions. A simulation knows nothing of loss: only real training gives that."
        : "Each figure is the mean over the seeds, with their range below it. results.csv has each seed.",
    ),
    resultsTable(shown),
  );
}

function filter(axis) {
  return element(
    "div.filter",
    element("span.soft", axis.key),
    axis.values.map((value) => {
      const button = element("button", value);
      button.setAttribute("aria-pressed", true);
      button.onclick = () => {
        const wasHidden = hidden[axis.index].delete(value);
        if (!wasHidden) hidden[axis.index].add(value);
        button.setAttribute("aria-pressed", wasHidden);
        draw();
      };
      return button;
    }),
  );
}

function header() {
  const total = (count) => settings.reduce((sum, each) => sum + count(each), 0);
  const failed = total((each) => each.failures.length);
  const pending = total((each) => data.seeds - each.finished) - failed;
  const how = {
    simulation: "Simulated",
    demo: "The demo's model, trained on emulated links",
    command: "Trained on emulated links",
  }[data.method];
  const size = [
    plural(grid.length, "setting"),
    plural(data.seeds, "seed"),
    data.steps && `${format.count(data.steps)} steps`,
  ];
  return element(
    "header",
    element("div.eyebrow", "farsync sweep"),
    element("h1", data.name),
    element(
      "p",
      [how, ...size].filter(Boolean).join(" · "),
      failed > 0 && element("span.bad", ` · ${failed} failed`),
      pending > 0 && ` · ${pending} still to run`,
    ),
    varied.map(filter),
  );
}

const main = element("main");
document.title = `${data.name}: farsync sweep`;
document.body.append(header(), main);
draw();
