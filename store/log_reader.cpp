#include "store/log_reader.h"

#include <algorithm>

namespace farsync {

LogReader::LogReader(const Disk& disk, const Catalogue& files, std::int64_t first,
                     Round last_closed)
    : number_(first), last_closed_(last_closed) {
  for (std::int64_t number = first; number < files.next_number(); ++number) {
    files_.emplace_back(disk, log_name(number));
  }
  if (files_.empty()) fail("the run goes on in {}, which is missing", log_name(first));
}

// A power cut can leave anything in what was not synced, holes included. But a RoundMerged is
// written only after a sync. So if one lies beyond the bad bytes, for a round that was not closed
// before them, they were once on the disk whole.
std::optional<Record> LogReader::next(RecordReader::Chunks chunks) {
  for (;; files_.pop_front(), ++number_) {
    const bool last = files_.size() == 1;
    try {
      std::optional<Record> record = files_.front().next(chunks);
      if (const auto* closed = record ? std::get_if<RoundClosed>(&*record) : nullptr) {
        last_closed_ = std::max(last_closed_, closed->call.round);
      }
      if (record || last) return record;
    } catch (const Error&) {
      const auto proves_damage = [this](const Record& later) {
        const auto* merged = std::get_if<RoundMerged>(&later);
        return merged != nullptr && merged->round > last_closed_;
      };
      if (!last || files_.front().finds_later(proves_damage)) throw;
      return std::nullopt;
    }
  }
}

}  // namespace farsync
