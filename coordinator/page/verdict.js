// Whether a run is healthy, in a few words. Its level is "good", "idle", "watch" or "bad".

const LOW_UTILIZATION = 0.8;
const FIRST_ROUNDS_S = 600; // Until two rounds have shown what is usual.

const sentence = (text) => text && text[0].toUpperCase() + text.slice(1) + ".";
const isNumber = (value) => typeof value === "number"; // JSON has null for what is not finite.
const because = (text, reason) => (reason ? `${text}: ${reason}` : text);

function isStalled({ round_age, round_interval }) {
  return round_age > (round_interval > 0 ? Math.max(10, 5 * round_interval) : FIRST_ROUNDS_S);
}

// Each is [level, text].
function troublesOf({ name, state, reason, metrics, utilization }) {
  if (state === "dropped") return [["watch", because(`region ${name} was dropped`, reason)]];
  if (["absent", "joining", "stopped"].includes(state)) {
    return [["watch", because(`region ${name} is ${state}`, reason)]];
  }
  if (state !== "live") return [];
  return [
    metrics.loss === null && ["bad", `the loss of region ${name} is not finite`],
    isNumber(utilization) &&
      utilization < LOW_UTILIZATION && [
        "watch",
        `region ${name} waits for rounds ${format.percent(1 - utilization)} of the time`,
      ],
  ].filter(Boolean);
}

function troublesWhileRunning(status, history) {
  const fault = history.notes.findLast((note) => note.fault);
  const isRecent = fault && history.now - fault.time < Math.max(30, 10 * status.round_interval);
  const usual =
    status.round_interval > 0 ? `, where ${format.duration(status.round_interval)} is usual` : "";
  const troubles = [
    isStalled(status) && ["bad", `no round for ${format.duration(status.round_age)}${usual}`],
    ...status.regions.flatMap(troublesOf),
  ].filter(Boolean);
  if (troubles.length > 0 || !isRecent) return troubles;
  return [["watch", `a fault at ${format.duration(fault.time)}: ${fault.text}`]];
}

// `silence` is for how many seconds the coordinator has not answered, or null.
function verdictOn(status, history, silence) {
  const warnings = status.warnings.map((text) => ["watch", text]);
  const verdict = (level, title, troubles) => ({
    level,
    title,
    lines: troubles.map(([, text]) => sentence(text)).filter(Boolean),
  });
  const ended = { finished: "good", stopped: "idle", failed: "bad" }[status.state];
  if (ended) {
    const title = sentence(status.state).slice(0, -1);
    return verdict(ended, title, [[ended, status.reason], ...warnings]);
  }
  if (silence !== null) {
    const since = `the coordinator has not answered for ${format.duration(Math.ceil(silence))}`;
    const next = "this page carries on if it restarts. If the run has ended, see its directory";
    return verdict("bad", "Stale", [since, next].map((text) => ["bad", text]));
  }
  if (status.stuck) return verdict("bad", "Stuck", [["bad", "the coordinator's loop has stopped"]]);
  if (status.state === "starting") {
    return verdict("idle", "Starting", [["idle", "the coordinator is replaying its log"]]);
  }
  if (status.state === "joining") return verdict("idle", "Regions are joining", warnings);

  const troubles = [...troublesWhileRunning(status, history), ...warnings];
  if (troubles.length === 0) return verdict("good", "Healthy", []);
  return troubles.some(([level]) => level === "bad")
    ? verdict("bad", "Unhealthy", troubles)
    : verdict("watch", "Needs a look", troubles);
}
