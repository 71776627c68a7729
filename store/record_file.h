// A file of records (proto/records.h): one frame for each, end to end.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/error.h"
#include "proto/records.h"
#include "store/disk.h"

namespace farsync {

void append(File& file, const Record& record);

// Writes a file that is either whole or not there. If it is not committed, it leaves nothing.
class WholeFileWriter {
 public:
  WholeFileWriter(Disk& disk, std::string name);
  WholeFileWriter(const WholeFileWriter&) = delete;
  ~WholeFileWriter();

  void append(const Record& record) { farsync::append(*file_, record); }
  void commit();

 private:
  Disk& disk_;
  const std::string name_, draft_;
  std::unique_ptr<File> file_;
};

// The end of the name of such a file while it is being written.
inline constexpr std::string_view kDraftSuffix = ".partial";

// Reads a file as it was on opening, so it may be in use.
class RecordReader {
 public:
  enum class Chunks { read, skip };

  RecordReader(const Disk& disk, const std::string& name)
      : file_(disk.open(name)), size_(file_->size()) {}

  // Nothing at the end. Damage fails, naming the place, and so does a record that is cut short.
  std::optional<Record> next(Chunks chunks = Chunks::read);

  // The next of a WholeFileWriter's records, or nothing after its last.
  std::optional<Record> next_of_whole();

  // The first record of such a file, which must be of this type.
  template <class First>
  First first() {
    std::optional<Record> record = next_of_whole();
    if (!record || !std::holds_alternative<First>(*record))
      damaged("it does not start as it should");
    return std::get<First>(std::move(*record));
  }

  // Where the record that was read last, or could not be, starts.
  std::uint64_t offset() const { return record_offset_; }

  // Whether a whole record without a chunk, that passes the test, lies anywhere beyond that.
  bool finds_later(const std::function<bool(const Record&)>& test) const;

  // Fails, blaming that record.
  [[noreturn]] void damaged(std::string_view cause) const;

 private:
  std::optional<Record> read_at(std::uint64_t& offset, Chunks chunks) const;

  std::unique_ptr<File> file_;
  std::uint64_t size_, record_offset_ = 0, next_offset_ = 0;
};

}  // namespace farsync
