#include "store/safetensors.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"

namespace farsync {
namespace {

using Bytes = std::span<const std::byte>;

struct Entry {
  std::string name;
  const TensorSpec* tensor;
  std::vector<Bytes> pieces;
};

std::string_view safetensors_name(DType type) {
  constexpr std::string_view kNames[] = {"F32", "BF16", "F16", "F64", "I64",
                                         "I32", "I16",  "I8",  "U8",  "BOOL"};
  return kNames[static_cast<int>(type)];
}

std::vector<Entry> entries_of(const Snapshot& snapshot, const std::string& part) {
  const std::span<const TensorSpec> tensors = snapshot.layout->tensors();
  std::vector<std::vector<Bytes>> pieces(tensors.size());
  for (const Chunk& chunk : snapshot.layout->chunks()) {
    std::size_t offset = 0;
    for (const Piece& piece : chunk.pieces) {
      if (is_synchronised(chunk.kind)) offset = piece.offset * sizeof(float);
      const std::size_t size = piece.count * size_of(tensors[piece.tensor].stored_as);
      const Bytes bytes = snapshot.chunks[chunk.index].bytes();
      if (offset + size > bytes.size()) fail("chunk {} of the model is cut short", chunk.index);
      pieces[piece.tensor].push_back(bytes.subspan(offset, size));
      offset += size;
    }
  }

  std::vector<Entry> entries;
  std::set<std::string> parts;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].part.empty()) parts.insert(tensors[i].part);
    if (tensors[i].part != part) continue;
    entries.push_back({tensors[i].name, &tensors[i], pieces[i]});
    for (const std::string& alias : tensors[i].aliases) {
      entries.push_back({alias, &tensors[i], pieces[i]});
    }
  }
  if (!part.empty() && !parts.contains(part)) {
    refuse("the run has no part {:?}: beside the model it has {}", part,
           parts.empty() ? "none" : fmt::to_string(fmt::join(parts, ", ")));
  }
  // Widest first keeps every tensor aligned for readers that map the file.
  std::ranges::stable_sort(entries, std::greater{},
                           [](const Entry& entry) { return size_of(entry.tensor->stored_as); });
  return entries;
}

std::string header_of(const Snapshot& snapshot, std::span<const Entry> entries) {
  nlohmann::json header = {{"__metadata__",
                            {{"format", "pt"},
                             {"farsync_version", "1"},
                             {"round", std::to_string(snapshot.round.number)},
                             {"step", std::to_string(snapshot.step.number)}}}};
  std::uint64_t offset = 0;
  for (const Entry& entry : entries) {
    if (header.contains(entry.name)) fail("safetensors reserves the name `{}`", entry.name);
    const TensorSpec& tensor = *entry.tensor;
    const std::uint64_t end = offset + count_of(tensor.shape) * size_of(tensor.stored_as);
    header[entry.name] = {{"dtype", safetensors_name(tensor.stored_as)},
                          {"shape", tensor.shape},
                          {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace

std::size_t write_safetensors(const Snapshot& snapshot, const std::string& part, Disk& disk,
                              const std::string& name) {
  const std::vector<Entry> entries = entries_of(snapshot, part);
  const std::string header = header_of(snapshot, entries);
  const std::string draft = fmt::format("{}.{}.partial", name, ::getpid());
  const std::unique_ptr<File> file = disk.create(draft);
  try {
    file->append(std::as_bytes(std::span(header)));
    for (const Entry& entry : entries) {
      for (const Bytes piece : entry.pieces) file->append(piece);
    }
    file->sync();
    disk.rename(draft, name);
  } catch (const Error&) {
    disk.remove(draft);
    throw;
  }
  return entries.size();
}

}  // namespace farsync
