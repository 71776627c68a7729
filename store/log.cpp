#include "store/log.h"

#include <array>

#include "core/error.h"
#include "proto/frame.h"

namespace farsync {

void LogWriter::append(const Record& record) {
  guarded([&] {
    const Frame frame = encode_record(record);
    file_->append(std::as_bytes(std::span(frame.head)));
    file_->append(frame.payload.bytes());
  });
}

void LogWriter::sync() {
  guarded([&] { file_->sync(); });
}

void LogWriter::guarded(const std::function<void()>& write) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    write();
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

std::optional<Record> LogReader::next(Chunks chunks) {
  try {
    return read(chunks);
  } catch (const Error& error) {
    damaged(error.what());
  }
}

std::optional<Record> LogReader::read(Chunks chunks) {
  while (next_offset_ + kHeaderBytes <= size_) {
    record_offset_ = next_offset_;
    std::array<std::byte, kHeaderBytes> raw;
    file_->read(record_offset_, raw);
    const FrameHeader header = decode_header(Medium::log, raw);
    next_offset_ += header.frame_bytes();
    if (next_offset_ > size_) break;
    if (header.payload_bytes > 0 && chunks == Chunks::skip) continue;

    std::string control(header.control_bytes, '\0');
    auto [payload, room] = Payload::allocate(header.payload_bytes);
    file_->read(record_offset_ + kHeaderBytes, std::as_writable_bytes(std::span(control)));
    file_->read(next_offset_ - room.size(), room);
    return decode_record(header, control, payload);
  }
  return std::nullopt;
}

void LogReader::damaged(std::string_view cause) const {
  fail("cannot use {} from byte {} on: {}", file_->name(), record_offset_, cause);
}

}  // namespace farsync
