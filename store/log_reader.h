// Reads a run's logs one after another.
#pragma once

#include <deque>
#include <optional>

#include "store/catalogue.h"
#include "store/record_file.h"

namespace farsync {

class LogReader {
 public:
  // From log `first` on, which must all be there. `last_closed` is a round known to be stored.
  LogReader(const Disk& disk, const Catalogue& files, std::int64_t first, Round last_closed);

  // Nothing at the end, or at the part of the last log that a crash left unfinished.
  std::optional<Record> next(RecordReader::Chunks chunks = RecordReader::Chunks::read);

  // Of the record that was read last, or of the end.
  std::int64_t number() const { return number_; }
  const RecordReader& file() const { return files_.front(); }

 private:
  std::deque<RecordReader> files_;
  std::int64_t number_;
  Round last_closed_;
};

}  // namespace farsync
