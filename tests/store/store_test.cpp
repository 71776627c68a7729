#include "compression/codec.h"
#include "sims/faults/simulated_disk.h"
#include "store/archive.h"
#include "store/catalogue.h"
#include "store/inspect.h"
#include "store/replay.h"
#include "store/rewind.h"
#include "store/run_directory.h"
#include "store/safetensors.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace farsync::test {
namespace {

using sims::faults::SimulatedDisk;
using Names = std::vector<std::string>;

const SyncSettings kSync{.every = 10, .fragments = 1, .codec = Codec::fp32};
const OuterSettings kOuter{.lr = 0.5, .momentum = 0.5};
const Course kCourse{RunId{7}, Schedule::starting({.tuning = {kSync, kOuter}}), {kSync, kOuter}};
const Model kModel{{{"w", {2}, Kind::trained, "", {"tied"}},
                    {"w", {1}, Kind::averaged, "ema"},
                    {"count", {3}, Kind::local, "", {}, DType::u8}}};

// Everything starts at 1. In each round, regions of 1 and 3 samples offer 4 and 8: d = 7. So
// m = 7, 10.5, 12.25, the trained value goes 6.25, 12.375, 18.9375, and the averaged 8, 15, 22.
constexpr float kTrained[] = {1, 6.25, 12.375, 18.9375};

Payload block_of(float value) {
  std::vector<float> values(kBlockValues);
  values[0] = value;
  return Payload::copy_of(std::as_bytes(std::span(values)));
}

float first_of(const Payload& chunk) {
  float value = 0;
  std::memcpy(&value, chunk.bytes().data(), sizeof value);
  return value;
}

// Writes such a run as a coordinator would.
class Writer {
 public:
  explicit Writer(Disk& disk, int keep = 3) : disk_(disk), keep_(keep) {
    archive.append(Status{"run"});
    archive.append(Manifest{kModel, 1});
    archive.append(FrozenChunk{2, Payload::copy_of(std::as_bytes(std::span("abc", 3)))});
    for (const std::size_t chunk : {0, 1}) {
      history.digests.set(chunk, state_.load({Plane::anchor, chunk, block_of(1)}));
    }
    snapshot();
    history.standings = {
        {0, RegionState::live, "", {}, {Token{5}}, 1, {.schedule = kCourse.schedule}}};
    archive.append(Standings{history.standings});
  }

  void offer(Round round) {
    for (const std::size_t chunk : {0, 1}) {
      for (const int region : {2, 0}) {
        archive.append(
            LoggedOffer{round, region, chunk, pack(Codec::fp32, offers_[region].bytes())});
      }
    }
  }

  void close(Round round) {
    const Call call = call_for(round, kSync);
    const std::vector outcomes(3, Outcome::counted);
    coordinator::PastRound past{std::make_shared<RoundClosed>(
        RoundClosed{call, kOuter, call.step, {1, 0, 3}, outcomes, kCourse})};
    archive.append(*past.closed);
    archive.sync();
    for (const std::size_t chunk : {0, 1}) {
      const OuterState::Merged merged = state_.merge(*past.closed, chunk, offers_);
      past.chunks.push_back({round, chunk, merged.digest, pack(Codec::fp32, merged.codes.bytes())});
      history.digests.set(chunk, merged.digest);
    }
    past.digest = history.digests.whole();
    archive.append(RoundMerged{round, past.digest});
    history.add(std::make_shared<coordinator::PastRound>(past));
  }

  void rounds(int count) {
    for (int i = 0; i < count; ++i) {
      offer(history.round + 1);
      close(history.round + 1);
    }
  }

  void snapshot(bool milestone = false) {
    const auto copy = std::make_shared<coordinator::History>(history);
    archive.begin_snapshot(copy, state_.chunks(), milestone).write(disk_, keep_);
  }

 private:
  Disk& disk_;
  const int keep_;
  const Payload offers_[3] = {block_of(4), {}, block_of(8)};
  const std::shared_ptr<const Layout> layout_ = std::make_shared<Layout>(kModel.tensors, 1);
  OuterState state_{layout_};

 public:
  Archive archive{disk_};
  coordinator::History history{layout_, {}, {}, kCourse, coordinator::Digests(2)};
};

// Round 1 is in the second snapshot, and the offers of round 2 came before that.
constexpr char kSnapshot[] = "000003.snapshot", kEarlierLog[] = "000002.log",
               kLastLog[] = "000003.log";

void write_three_rounds(Disk& disk) {
  Writer writer(disk);
  writer.rounds(1);
  writer.offer(Round{2});
  writer.snapshot();
  writer.close(Round{2});
  writer.rounds(1);
}

SimulatedDisk three_rounds() {
  SimulatedDisk disk;
  write_three_rounds(disk);
  return disk;
}

float trained(const Replayed& replayed) { return first_of(replayed.state->anchor(0)); }

TEST_CASE("a run's directory of version 1 replays to the outer optimizer's result") {
  SimulatedDisk disk = three_rounds();
  REQUIRE(disk.list() ==
          Names{"000001.log", kEarlierLog, "000002.snapshot", kLastLog, kSnapshot, kModelName});
  for (auto& [name, bytes] : disk.files) bytes = golden(fmt::format("run-v1/{}", name), bytes);

  const Replayed run = *recover(disk);
  CHECK(run.history.round == Round{3});
  CHECK(to_hex(run.history.digests.whole()) == "251065b3fae1ecd6");
  CHECK(trained(run) == kTrained[3]);
  CHECK(first_of(run.state->anchor(1)) == 22);
  CHECK(run.history.course.run == RunId{7});
  CHECK(run.history.standings.at(0).tokens == std::vector{Token{5}});
  const Payload update = run.history.kept.back()->chunks.at(0).payload;
  CHECK(first_of(unpack(Codec::fp32, 1, update)) == kTrained[3] - kTrained[2]);

  CHECK(read_frozen_chunks(disk).size() == 1);
  CHECK(read_status(disk).name == "run");
  CHECK(read_status(disk).step == Step{30});
  CHECK(read_status(disk).digest == run.history.digests.whole());
  for (const int step : {0, 9, 10, 29, 30, 99}) {
    CHECK(first_of(read_model(disk, Step{step}).chunks[0]) == kTrained[std::min(step / 10, 3)]);
  }
}

TEST_CASE("a torn tail is borne: wherever the last log ends, a round is whole or not there") {
  const SimulatedDisk good = three_rounds();
  std::string seen;
  for (std::size_t size = 0; size <= good.files.at(kLastLog).size(); ++size) {
    SimulatedDisk disk = good;
    disk.files[kLastLog].resize(size);
    if (size % 2 == 0) disk.files[kLastLog] += std::string(40, static_cast<char>(size % 4));
    const Replayed run = *recover(disk);
    REQUIRE(trained(run) == kTrained[run.history.round.number]);
    const Archive next(disk);  // The torn log is no longer the last.
    REQUIRE(replay(disk)->history.round == run.history.round);
    const auto outcome = static_cast<char>('0' + run.history.round.number);
    if (!seen.ends_with(outcome)) seen += outcome;
  }
  CHECK(seen == "123");
}

TEST_CASE("a power cut after any write loses no round that was synced") {
  Random random(1);
  Round reached;
  for (int writes = 0; reached < Round{3}; ++writes) {
    SimulatedDisk disk;
    disk.fuse = writes;
    CHECK_THROWS_AS(write_three_rounds(disk), SimulatedDisk::Crash);
    disk.fuse = -1;
    const Round written = replay(disk) ? replay(disk)->history.round : Round{};
    for (int cut = 0; cut < 8; ++cut) {
      SimulatedDisk after = disk;
      after.cut_power(random);
      const std::optional<Replayed> run = recover(after);
      const Round round = run ? run->history.round : Round{};
      REQUIRE(round >= reached);  // The write after a RoundClosed is its sync.
      if (run) REQUIRE(trained(*run) == kTrained[round.number]);
    }
    reached = written;
  }
}

TEST_CASE("a damaged file is named, and never trusted") {
  const SimulatedDisk good = three_rounds();
  const auto check_named = [&](const std::string& name, const auto& damage) {
    SimulatedDisk disk = good;
    damage(disk);
    const auto before = disk.files;
    CHECK_ERROR(read_model(disk), name);
    if (name != kModelName) CHECK_ERROR(recover(disk), name);  // It needs no frozen tensors.
    CHECK(disk.files == before);
  };
  for (const std::string name : {kModelName, kSnapshot, kEarlierLog, kLastLog}) {
    CAPTURE(name);
    // The log's last record is no part of a round, and cannot be told from a torn one.
    const std::size_t size = good.files.at(name).size() - (name == kLastLog ? 50 : 0);
    for (std::size_t at = 0; at < size; at += 7) {
      check_named(name, [&](SimulatedDisk& disk) { disk.files[name][at] ^= 0x10; });
    }
    check_named(name, [&](SimulatedDisk& disk) { disk.files[name].replace(size / 2, 9, 9, 'x'); });
    if (name != kSnapshot) check_named(name, [&](SimulatedDisk& disk) { disk.files.erase(name); });
    if (name == kLastLog) continue;
    check_named(name, [&](SimulatedDisk& disk) { disk.files[name].pop_back(); });
    if (name != kEarlierLog) check_named(name, [&](auto& disk) { disk.files[name].clear(); });
    check_named(name, [&](SimulatedDisk& disk) { disk.files[name] = "some other file"; });
  }

  SimulatedDisk disk = good;
  disk.files.erase(kSnapshot);  // The one before it leads to the same anchor.
  CHECK(trained(*recover(disk)) == kTrained[3]);
  disk.files[kEarlierLog].clear();
  CHECK_ERROR(recover(disk), "round 2 cannot follow round 0");
}

TEST_CASE("records that are whole and do not follow from each other are not trusted either") {
  SimulatedDisk disk;
  Writer writer(disk);
  std::string expected;
  SUBCASE("no offers") {
    writer.close(Round{1});
    expected = "round 1 lacks chunk 0 of an offer";
  }
  SUBCASE("a gap") {
    writer.offer(Round{2});
    writer.close(Round{2});
    expected = "round 2 cannot follow round 0";
  }
  SUBCASE("another offer than was merged") {
    writer.offer(Round{1});
    writer.archive.append(LoggedOffer{Round{1}, 0, 0, pack(Codec::fp32, block_of(5).bytes())});
    writer.close(Round{1});
    expected = "round 1 replays to the digest";
  }
  SUBCASE("no snapshot") {
    writer.rounds(1);
    disk.remove("000002.snapshot");
    expected = "the snapshot that they start from is missing";
  }
  CHECK_ERROR(recover(disk), expected);
}

// Changes a file's records, and gives each a good checksum. `edit` drops one by returning false.
template <class Kind>
void rewrite(SimulatedDisk& disk, const std::string& name, const std::function<bool(Kind&)>& edit) {
  SimulatedDisk former = disk;
  RecordReader reader(former, name);
  disk.remove(name);
  const std::unique_ptr<File> file = disk.create(name);
  while (std::optional<Record> record = reader.next()) {
    Kind* each = std::get_if<Kind>(&*record);
    if (each == nullptr || edit(*each)) append(*file, *record);
  }
}

TEST_CASE("files whose checksums match and whose parts do not are refused") {
  SimulatedDisk disk = three_rounds();
  const auto change = [&]<class Kind>(const char* name, void (*edit)(Kind&)) {
    rewrite<Kind>(disk, name, [&](Kind& each) { return edit(each), true; });
  };
  std::string expected;
  SUBCASE("a first log beyond the last") {
    change(
        kSnapshot, +[](Checkpoint& each) { each.first_log = 4; });
    expected = "000004.log, which is missing";
  }
  SUBCASE("no anchor, and the digest of none") {
    change(
        kSnapshot, +[](Checkpoint& each) { each.digest = 0; });
    rewrite<StateChunk>(disk, kSnapshot, [](auto& each) { return each.plane != Plane::anchor; });
    expected = "it has 0 of the anchor's 2 chunks";
  }
  SUBCASE("an update from the future") {
    change(
        kSnapshot, +[](RoundClosed& each) { each.call.round = Round{9}; });
    expected = "the update of round 9 in place of round 1";
  }
  SUBCASE("a snapshot's schedule for other fragments") {
    change(
        kSnapshot, +[](Checkpoint& each) { each.course.schedule.former.tuning.sync = {}; });
    expected = "its schedule has 3 fragments, and the model has 1";
  }
  SUBCASE("a round's schedule for other fragments") {
    change(
        kLastLog, +[](RoundClosed& each) { each.course.schedule.latest.tuning.sync = {}; });
    expected = "its schedule has 3 fragments, and the model has 1";
  }
  SUBCASE("a learning rate that is no number") {
    change(
        kLastLog, +[](RoundClosed& each) { each.outer.lr = NAN; });
    expected = "its outer learning rate is nan";
  }
  SUBCASE("an anchor far larger than its snapshot") {
    change(
        kModelName, +[](Manifest& each) { each.model.tensors[0].shape = {kMaxValues / 2}; });
    expected = "000003.snapshot: it is cut short";
  }
  SUBCASE("frozen values far larger than their file") {
    change(
        kModelName, +[](Manifest& each) { each.model.tensors[2].shape = {kMaxValues / 2}; });
    expected = "model.bin: it is cut short";
  }
  SUBCASE("no frozen values") {
    rewrite<FrozenChunk>(disk, kModelName, [](auto&) { return false; });
    expected = "it lacks the values of `count`";
  }
  CHECK_ERROR(read_model(disk), expected);
}

TEST_CASE("a file whose number no coordinator could have given is not the run's") {
  SimulatedDisk disk = three_rounds();
  for (const char* name : {"9223372036854775807.log", "-00001.log", "000000.snapshot"}) {
    disk.create(name);
  }
  CHECK(recover(disk)->history.round == Round{3});
  CHECK(kept_anchors(disk).size() == 2);
}

TEST_CASE("snapshots bound the log, and milestones stay") {
  SimulatedDisk disk;
  Writer writer(disk, 2);
  for (int i = 1; i <= 20; ++i) {
    writer.rounds(1);
    writer.snapshot(i == 2);
  }
  CHECK(disk.list() == Names{"000004.milestone", "000021.log", "000021.snapshot", "000022.log",
                             "000022.snapshot", kModelName});
  CHECK(recover(disk)->history.digests.whole() == writer.history.digests.whole());
  CHECK(kept_anchors(disk).size() == 3);
  CHECK(trained(*replay(disk, Step{100})) == kTrained[2]);
  CHECK_ERROR(replay(disk, Step{19}), "the oldest anchor that is kept is that of step 20");
}

TEST_CASE("whichever pruned files a power cut brings back, their anchors can be asked for") {
  SimulatedDisk disk;
  Writer writer(disk, 1);
  auto pruned = disk.files;
  for (int i = 0; i < 3; ++i) {
    writer.rounds(1);
    for (const auto& [name, bytes] : disk.files) pruned[name] = bytes;
    writer.snapshot();
  }
  for (const Names& logs : {Names{}, Names{"000003.log"}, Names{"000004.log"}}) {
    SimulatedDisk after = disk;
    after.files["000003.snapshot"] = pruned.at("000003.snapshot");
    for (const std::string& log : logs) after.files[log] = pruned.at(log);
    CHECK(rewind(after, Step{25}) == Step{10});
    CHECK(trained(*recover(after)) == kTrained[1]);
  }
}

TEST_CASE("a run goes back to an anchor with its momentum, and uses no round's number again") {
  SimulatedDisk disk = three_rounds();
  CHECK(rewind(disk, Step{25}) == Step{20});
  const Replayed run = *recover(disk);
  CHECK(trained(run) == kTrained[2]);
  CHECK(first_of(run.state->chunks().at(1).payload) == 10.5);
  CHECK(run.history.round > Round{3} + kSync.fragments);
  CHECK(run.history.course.schedule.call(run.history.round + 1).step == Step{30});
  CHECK(run.history.standings.at(0).state == RegionState::absent);
  CHECK(read_status(disk).step == Step{20});
  CHECK(rewind(disk, Step{10}) == Step{10});
  CHECK(recover(disk)->history.round > run.history.round);
}

TEST_CASE("an anchor that a rewind has left behind is there for whoever names its step") {
  SimulatedDisk disk;
  Writer writer(disk);
  writer.rounds(3);
  writer.snapshot();
  CHECK(rewind(disk, Step{10}) == Step{10});
  CHECK(trained(*replay(disk, Step{30})) == kTrained[3]);
  CHECK(trained(*replay(disk, Step{35})) == kTrained[1]);
  CHECK(rewind(disk, Step{30}) == Step{30});
  CHECK(trained(*recover(disk)) == kTrained[3]);
}

TEST_CASE("after a failed write, nothing more counts as stored") {
  SimulatedDisk disk;
  Archive archive(disk);
  disk.room = 10;
  CHECK_ERROR(archive.append(RoundMerged{}), "No space left");
  disk.room = 1000;
  CHECK_ERROR(archive.append(RoundMerged{}), "No space left");
  CHECK_ERROR(archive.sync(), "No space left");
}

TEST_CASE("a chunk of the anchor that is being sent does not change under its reader") {
  OuterState state(std::make_shared<Layout>(kModel.tensors, 1));
  state.load({Plane::anchor, 0, block_of(1)});
  const Payload before = state.anchor(0), offer = block_of(7);
  state.merge({call_for(Round{1}, kSync), kOuter, {}, {1}}, 0, {&offer, 1});
  CHECK(first_of(before) == 1);
  CHECK(first_of(state.anchor(0)) == kTrained[1]);
}

TEST_CASE("an export holds one part, with tied tensors under each name") {
  SimulatedDisk disk = three_rounds();
  const Snapshot snapshot = read_model(disk);
  CHECK(write_safetensors(snapshot, "", disk, "model") == 3);
  CHECK(disk.files["model"] == golden("export-v1.safetensors", disk.files["model"]));
  CHECK(disk.files["model"].ends_with("abc"));
  CHECK(write_safetensors(snapshot, "ema", disk, "ema") == 1);
  CHECK_ERROR(write_safetensors(snapshot, "swa", disk, "swa"),
              "no part \"swa\": beside the model it has ema");

  const auto before = disk.files;
  disk.room = 50;
  CHECK_ERROR(write_safetensors(snapshot, "ema", disk, "model"), "No space left");
  CHECK(disk.files == before);
}

TEST_CASE("a directory serves one coordinator, and one run") {
  const Scratch scratch;
  RunFile run = parse_run_file("[[region]]\nname = 'a'", "run.toml");
  {
    RunDirectory directory(scratch.path());
    directory.write_settings(run);
    write_three_rounds(directory.disk());
    directory.publish_address("127.0.0.1:5");
    CHECK(live_address(scratch.path()) == "127.0.0.1:5");
    CHECK_ERROR(RunDirectory{scratch.path()}, "another coordinator is running");
  }
  CHECK(!live_address(scratch.path()));
  CHECK(trained(*recover(RunDirectory(scratch.path()).disk())) == kTrained[3]);
  run.regions.push_back({"b"});
  check_continues(scratch.path(), run);
  run.sync.fragments = 2;
  CHECK_ERROR(check_continues(scratch.path(), run), "sync.fragments is fixed for a run");
}

}  // namespace
}  // namespace farsync::test
