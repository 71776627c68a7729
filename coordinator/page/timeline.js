// The latest logged rounds side by side, on one scale, with a lane for each region.

const PHASES = {
  up: "offer going up",
  others: "waiting for other offers",
  store: "storing",
  merge: "merging",
  down: "update coming down",
  slack: "update waiting for its step",
  blocked: "training held up",
};

// Either may be missing: an offer can be empty or late, and an adoption is reported afterwards.
const partIn = (round, name) => ({
  upload: round.uploads.find((each) => each.region === name && each.bytes > 0),
  adoption: round.adoptions.find((each) => each.region === name),
});

// For the coordinator and then each region, its [phase, from, to] in this round.
function lanesOf(round, names) {
  const regions = names.map((name) => {
    const { upload, adoption } = partIn(round, name);
    return [
      upload && ["others", upload.ended, round.closed],
      upload && ["up", Math.min(upload.began, adoption?.offering ?? Infinity), upload.ended],
      adoption && ["slack", adoption.arrived, adoption.needed],
      adoption && ["down", round.sending, adoption.arrived],
      adoption && ["blocked", adoption.needed, Math.min(adoption.arrived, adoption.adopting)],
    ];
  });
  const coordinator = [
    ["store", round.closed, round.stored],
    ["merge", round.stored, round.merged],
  ];
  return [coordinator, ...regions].map((lane) => lane.filter((bar) => bar && bar[2] > bar[1]));
}

function timeline(rounds, names) {
  if (rounds.length === 0) return element("p", "No round has been merged yet.");
  const columns = rounds.map((round) => {
    const lanes = lanesOf(round, names);
    const start = Math.min(round.closed, ...lanes.flat().map(([, from]) => from));
    const end = Math.max(round.merged, ...lanes.flat().map(([, , to]) => to));
    return { round, lanes, start, length: end - start };
  });
  const scale = Math.max(...columns.map((column) => column.length));

  const bar = ([phase, from, to], start) => {
    const node = element(`span.${phase}`);
    node.style.left = `${(100 * (from - start)) / scale}%`;
    node.style.width = `${(100 * (to - from)) / scale}%`;
    node.title = `${PHASES[phase]}: ${format.duration(to - from)}`;
    return node;
  };
  const heading = ({ round, length }) => [
    `round ${format.count(round.round)}`,
    element("div.soft", `${format.duration(length)} · ${format.bytes(round.bytes)} down`),
  ];
  const box = table(
    ["", ...columns.map(heading)],
    ["coordinator", ...names].map((name, lane) => [
      name,
      ...columns.map(({ lanes, start }) =>
        element(
          "div.lane",
          lanes[lane].map((each) => bar(each, start)),
        ),
      ),
    ]),
  );
  box.classList.add("timeline");
  const key = Object.entries(PHASES).map(([phase, text]) =>
    element("span", element(`span.chip.${phase}`), text),
  );
  box.append(element("div.legend", key));
  return box;
}
