// The round log: one frame for each record (proto/records.h), end to end in one file.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "proto/records.h"
#include "store/disk.h"

namespace farsync {

inline constexpr char kLogName[] = "rounds.log";

class LogWriter {
 public:
  explicit LogWriter(Disk& disk) : file_(disk.create(kLogName)) {}

  // After one failure both always fail: what followed a hole in the log could not be trusted.
  void append(const Record& record);
  void sync();

 private:
  void guarded(const std::function<void()>& write);

  std::unique_ptr<File> file_;
  std::exception_ptr failure_;
};

// Reads the log as it was on opening, so it may be in use.
class LogReader {
 public:
  enum class Chunks { read, skip };

  explicit LogReader(const Disk& disk) : file_(disk.open(kLogName)), size_(file_->size()) {}

  // Nothing at the end, or at a last record that is cut short. Damage fails, naming the place.
  std::optional<Record> next(Chunks chunks = Chunks::read);

  // Fails, blaming the record that was read last.
  [[noreturn]] void damaged(std::string_view cause) const;

 private:
  std::optional<Record> read(Chunks chunks);

  std::unique_ptr<File> file_;
  std::uint64_t size_, record_offset_ = 0, next_offset_ = 0;
};

}  // namespace farsync
