// A run's directory: its logs, snapshots and model. The input is its files end to end, each after
// a line "==> NAME".
#include "core/random.h"
#include "sims/faults/simulated_disk.h"
#include "store/archive.h"
#include "store/inspect.h"
#include "store/replay.h"
#include "store/rewind.h"
#include "store/safetensors.h"
#include "tests/fuzz/framing.h"
#include "tests/fuzz/target.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace farsync::fuzz {
namespace {

using sims::faults::SimulatedDisk;

constexpr std::string_view kMark = "==> ";

SimulatedDisk disk_from(std::string_view input) {
  SimulatedDisk disk;
  for (const std::string_view file : cut_at(kMark, input)) {
    const std::size_t line_end = file.find('\n');
    if (!file.starts_with(kMark) || line_end == file.npos) continue;
    std::string& bytes = disk.files[std::string(file.substr(0, line_end).substr(kMark.size()))];
    for (const std::string_view piece : cut_at(magic_of(Medium::log), file.substr(line_end + 1))) {
      bytes += mended(piece);
    }
  }
  return disk;
}

bool same_run(const Replayed& a, const std::optional<Replayed>& b) {
  if (!b || a.history.round != b->history.round ||
      a.history.digests.whole() != b->history.digests.whole()) {
    return false;
  }
  return std::ranges::equal(
      a.state->chunks(), b->state->chunks(), [](const StateChunk& x, const StateChunk& y) {
        return x.plane == y.plane && x.chunk == y.chunk && view_of(x.payload) == view_of(y.payload);
      });
}

// What the coordinator's machine relies on, and does not check.
void check_history(const Replayed& run) {
  const coordinator::History& history = run.history;
  const Layout& layout = *history.layout;
  for (const Chunk& chunk : layout.synchronised()) {
    require(run.state->anchor(chunk.index).size() == chunk.padded_values() * sizeof(float),
            "the anchor is whole");
  }
  for (const std::int64_t ahead : {1, layout.fragment_count()}) {
    require(history.course.schedule.call(history.round + ahead).fragment < layout.fragment_count(),
            "the next rounds carry fragments of the layout");
  }
  Round round = history.round + -std::ssize(history.kept);
  for (const auto& past : history.kept) {
    require(past->closed->call.round == ++round, "the updates that are kept are the last ones");
  }
}

void read_as_a_user(const SimulatedDisk& disk) {
  unless_refused([&] { return read_status(disk); });
  const auto anchors = unless_refused([&] { return kept_anchors(disk); });
  if (anchors && !anchors->empty()) {
    SimulatedDisk copy = disk;
    unless_refused([&] { return rewind(copy, anchors->front().step); });
  }
  const std::optional<Snapshot> model = unless_refused([&] { return read_model(disk); });
  if (!model) return;
  require(std::ranges::none_of(model->chunks, &Payload::empty), "a model has all its chunks");
  SimulatedDisk exports;
  unless_refused([&] { return write_safetensors(*model, "", exports, "model.safetensors"); });
}

// Most of a directory's bytes are values, where a change only spoils a digest. So this changes the
// control part of one record, or drops it, or copies it to another place.
std::string with_one_record_changed(std::string_view input, Random& random) {
  const std::vector<std::string_view> pieces = cut_at(magic_of(Medium::log), input);
  const auto any_piece = [&] { return pieces[random.below(pieces.size())]; };
  const std::string_view piece = any_piece(), record = piece.substr(0, piece.find(kMark));
  const std::size_t at = record.data() - input.data();
  std::string result(input);
  const std::uint64_t choice = random.below(8);
  if (choice == 0 || record.size() <= kHeaderBytes) return result.erase(at, record.size());
  if (choice == 1) return result.insert(any_piece().data() - input.data(), record);

  const std::size_t size = control_size_of(record);
  std::vector<std::uint8_t> control(record.begin() + kHeaderBytes, record.end());
  control.resize(size + 16);
  control.resize(LLVMFuzzerMutate(control.data(), size, control.size()));
  return result.replace(at + kHeaderBytes, size, std::string(control.begin(), control.end()));
}

}  // namespace

void test_one(std::string_view input) {
  SimulatedDisk disk = disk_from(input);
  read_as_a_user(disk);

  const auto recovered = unless_refused([&] { return recover(disk); });
  if (!recovered || !*recovered) return;
  const Replayed& run = **recovered;
  check_history(run);

  // From here on the directory is one that a coordinator has written, so nothing may throw.
  Archive archive(disk);
  require(same_run(run, replay(disk)), "a second recovery finds what the first did");
  const auto history = std::make_shared<coordinator::History>(run.history);
  archive.begin_snapshot(history, run.state->chunks(), false).write(disk, 1);
  require(same_run(run, replay(disk)), "a snapshot holds the run that it was taken of");
}

}  // namespace farsync::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  farsync::Random random(seed);
  if (size == 0 || random.below(8) == 0) return LLVMFuzzerMutate(data, size, room);
  char* const bytes = reinterpret_cast<char*>(data);
  return farsync::fuzz::with_one_record_changed({bytes, size}, random).copy(bytes, room);
}
