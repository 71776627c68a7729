#include "compression/codec.h"
#include "store/log.h"
#include "store/outer_state.h"
#include "store/replay.h"
#include "store/run_directory.h"
#include "store/safetensors.h"
#include "tests/store/memory_disk.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace farsync::test {
namespace {

const SyncSettings kSync{.every = 10, .fragments = 1, .codec = Codec::fp32};
const OuterSettings kOuter{.lr = 0.5, .momentum = 0.5};
const Model kModel{{{"w", {2}, Kind::trained, "", {"tied"}},
                    {"w", {1}, Kind::averaged, "ema"},
                    {"count", {3}, Kind::local, "", {}, DType::u8}}};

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

// Everything starts at 1. In each of three rounds, regions of 1 and 3 samples offer 4 and 8: d = 7.
// So m = 7, 10.5, 12.25, the trained value goes 6.25, 12.375, 18.9375, and the averaged 8, 15, 22.
constexpr float kTrained[] = {1, 6.25, 12.375, 18.9375};

std::vector<Record> three_rounds() {
  OuterState state(std::make_shared<Layout>(kModel.tensors, 1));
  std::vector<Record> records = {
      Status{"run"}, Manifest{kModel, 1},
      FrozenChunk{2, Payload::copy_of(std::as_bytes(std::span("abc", 3)))}};
  Digest digest = 0;
  for (const std::size_t chunk : {0, 1}) {
    records.emplace_back(AnchorChunk{chunk, block_of(1)});
    digest += state.load({chunk, block_of(1)});
  }
  records.emplace_back(RoundMerged{Round{0}, digest});
  for (Round round{1}; round <= Round{3}; ++round) {
    const Call call = call_for(round, kSync);
    const RoundClosed closed{call, kOuter, call.step, {1, 0, 3}};
    const Payload offers[] = {block_of(4), {}, block_of(8)};
    digest = 0;
    for (const std::size_t chunk : {0, 1}) {
      for (const int region : {2, 0}) {
        records.emplace_back(
            LoggedOffer{round, region, chunk, pack(Codec::fp32, offers[region].bytes())});
      }
      digest += state.merge(closed, chunk, offers).digest;
    }
    records.insert(records.end(), {closed, RoundMerged{round, digest}});
  }
  return records;
}

MemoryDisk disk_with(const std::vector<Record>& records) {
  MemoryDisk disk;
  LogWriter log(disk);
  for (const Record& record : records) log.append(record);
  return disk;
}

TEST_CASE("a log of version 1 replays to the outer optimizer's result") {
  MemoryDisk disk;
  disk.files[kLogName] = golden("rounds-v1.log", disk_with(three_rounds()).files[kLogName]);
  const Snapshot snapshot = replay(disk);
  CHECK(snapshot.round == Round{3});
  CHECK(first_of(snapshot.chunks[0]) == kTrained[3]);
  CHECK(first_of(snapshot.chunks[1]) == 22);
  CHECK(read_frozen_chunks(disk).size() == 1);
  CHECK(read_status(disk).name == "run");
  CHECK(read_status(disk).step == Step{30});
  CHECK(read_status(disk).digest == std::get<RoundMerged>(three_rounds().back()).digest);
  for (const int step : {0, 9, 10, 29, 30, 99}) {
    CHECK(first_of(replay(disk, Step{step}).chunks[0]) == kTrained[std::min(step / 10, 3)]);
  }
}

TEST_CASE("wherever a log is cut, a round is there whole or not at all") {
  const std::string whole = disk_with(three_rounds()).files[kLogName];
  std::string seen;
  for (std::size_t size = 0; size <= whole.size(); ++size) {
    MemoryDisk disk;
    disk.files[kLogName] = whole.substr(0, size);
    char outcome = '-';
    const std::string error = error_of([&] {
      const Snapshot snapshot = replay(disk);
      REQUIRE(first_of(snapshot.chunks[0]) == kTrained[snapshot.round.number]);
      REQUIRE(read_status(disk).round == snapshot.round);
      outcome = static_cast<char>('0' + snapshot.round.number);
    });
    if (outcome == '-') CHECK_CONTAINS(error, "no anchor yet");
    if (!seen.ends_with(outcome)) seen += outcome;
  }
  CHECK(seen == "-0123");
}

TEST_CASE("a damaged log is named, and never trusted") {
  const MemoryDisk good = disk_with(three_rounds());
  for (std::size_t at = 0; at < good.files.at(kLogName).size(); at += 7) {
    MemoryDisk disk = good;
    disk.files[kLogName][at] ^= 0x10;
    CHECK_ERROR(replay(disk), "cannot use rounds.log from byte");
  }

  const auto without = [](std::size_t index) {
    std::vector<Record> records = three_rounds();
    records.erase(records.begin() + static_cast<std::ptrdiff_t>(index));
    return disk_with(records);
  };
  CHECK_ERROR(replay(without(1)), "a chunk comes before the model");
  CHECK_ERROR(replay(without(3)), "round 0 replays to the digest");
  CHECK_ERROR(replay(without(6)), "round 1 lacks chunk 0 of an offer");
  CHECK_ERROR(replay(without(10)), "round 2 cannot follow round 0");
}

TEST_CASE("after a failed write, nothing more counts as stored") {
  MemoryDisk disk;
  LogWriter log(disk);
  disk.room = 10;
  CHECK_ERROR(log.append(RoundMerged{}), "No space left");
  disk.room = 1000;
  CHECK_ERROR(log.append(RoundMerged{}), "No space left");
  CHECK_ERROR(log.sync(), "No space left");
}

TEST_CASE("a chunk of the anchor that is being sent does not change under its reader") {
  OuterState state(std::make_shared<Layout>(kModel.tensors, 1));
  state.load({0, block_of(1)});
  const Payload before = state.anchor(0), offer = block_of(7);
  state.merge({call_for(Round{1}, kSync), kOuter, {}, {1}}, 0, {&offer, 1});
  CHECK(first_of(before) == 1);
  CHECK(first_of(state.anchor(0)) == kTrained[1]);
}

TEST_CASE("an export holds one part, with tied tensors under each name") {
  MemoryDisk disk = disk_with(three_rounds());
  const Snapshot snapshot = replay(disk);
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
  const RunFile run = parse_run_file("[[region]]\nname = 'a'", "run.toml");
  {
    RunDirectory directory(scratch.path(), run);
    LogWriter(directory.disk()).append(Manifest{kModel});
    directory.publish_address("127.0.0.1:5");
    CHECK(live_address(scratch.path()) == "127.0.0.1:5");
    CHECK_ERROR(RunDirectory(scratch.path(), run), "another coordinator is running");
  }
  CHECK(!live_address(scratch.path()));
  {
    RunDirectory directory(scratch.path(),
                           run);  // The first never had a round, so nothing is lost.
    LogWriter(directory.disk()).append(RoundClosed{call_for(Round{1}, kSync), kOuter, {}, {1}});
  }
  CHECK_ERROR(RunDirectory(scratch.path(), run), "holds a run already");
  CHECK(read_run_file(scratch.path() / "resolved.toml") == run);
}

}  // namespace
}  // namespace farsync::test
