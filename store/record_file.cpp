#include "store/record_file.h"

#include <algorithm>
#include <array>

#include "proto/frame.h"

namespace farsync {

void append(File& file, const Record& record) {
  const Frame frame = encode_record(record);
  file.append(std::as_bytes(std::span(frame.head)));
  file.append(frame.payload.bytes());
}

WholeFileWriter::WholeFileWriter(Disk& disk, std::string name)
    : disk_(disk), name_(std::move(name)), draft_(name_ + std::string(kDraftSuffix)) {
  disk_.remove(draft_);
  file_ = disk_.create(draft_);
}

WholeFileWriter::~WholeFileWriter() {
  if (file_) disk_.remove(draft_);
}

void WholeFileWriter::commit() {
  append(End{});
  file_->sync();
  disk_.rename(draft_, name_);
  file_.reset();
}

std::optional<Record> RecordReader::next(Chunks chunks) {
  while (next_offset_ < size_) {
    record_offset_ = next_offset_;
    try {
      if (std::optional<Record> record = read_at(next_offset_, chunks)) return record;
    } catch (const Error& error) {
      damaged(error.what());
    }
  }
  record_offset_ = size_;
  return std::nullopt;
}

std::optional<Record> RecordReader::next_of_whole() {
  std::optional<Record> record = next();
  if (!record) damaged("it is cut short");
  return std::holds_alternative<End>(*record) ? std::nullopt : std::move(record);
}

// Moves `offset` past the record. Nothing if that is skipped.
std::optional<Record> RecordReader::read_at(std::uint64_t& offset, Chunks chunks) const {
  const std::uint64_t start = offset;
  if (start + kHeaderBytes > size_) fail("it is cut short");
  std::array<std::byte, kHeaderBytes> raw;
  file_->read(start, raw);
  const FrameHeader header = decode_header(Medium::log, raw);
  offset += header.frame_bytes();
  if (offset > size_) fail("it is cut short");
  if (header.payload_bytes > 0 && chunks == Chunks::skip) return std::nullopt;

  std::string control(header.control_bytes, '\0');
  auto [payload, room] = Payload::allocate(header.payload_bytes);
  file_->read(start + kHeaderBytes, std::as_writable_bytes(std::span(control)));
  file_->read(offset - room.size(), room);
  return decode_record(header, control, payload);
}

bool RecordReader::finds_later(const std::function<bool(const Record&)>& test) const {
  constexpr std::size_t kWindow = 1 << 20;
  const std::string magic{'F', 'S', static_cast<char>(Medium::log)};
  for (std::uint64_t base = record_offset_ + 1; base < size_; base += kWindow) {
    std::string bytes(std::min<std::uint64_t>(kWindow + magic.size() - 1, size_ - base), '\0');
    file_->read(base, std::as_writable_bytes(std::span(bytes)));
    for (auto at = bytes.find(magic); at != bytes.npos; at = bytes.find(magic, at + 1)) {
      try {
        std::uint64_t offset = base + at;
        const std::optional<Record> record = read_at(offset, Chunks::skip);
        if (record && test(*record)) return true;
      } catch (const Error&) {
        // Ignored: those bytes only looked like the start of a frame.
      }
    }
  }
  return false;
}

void RecordReader::damaged(std::string_view cause) const {
  fail("cannot use {} from byte {} on: {}", file_->name(), record_offset_, cause);
}

}  // namespace farsync
