#include "region_agent/ferry.h"

namespace farsync {

Ferry::Direction::Direction(const Workspace& workspace, std::size_t bytes)
    : room(workspace.stream(), 0), stream(workspace.backend().make_stream(workspace.stream())) {
  if (!stream->on_host()) take(bytes);
}

std::span<std::byte> Ferry::Direction::take(std::size_t bytes) {
  room.reset();
  return room.take(bytes);
}

Ferry::Ferry(Workspace& workspace, std::size_t bytes)
    : workspace_(workspace), out_(workspace, bytes), in_(workspace, bytes) {}

Download Ferry::send(std::size_t bytes, const std::function<void(std::span<std::byte>)>& fill) {
  const Stream& kernels = workspace_.stream();
  if (kernels.on_host()) {
    const auto [payload, room] = workspace_.pinned().take(bytes);
    fill(room);
    return {payload, {}};
  }
  const std::span<std::byte> room = out_.take(bytes);
  out_.free.precede(kernels);
  fill(room);
  workspace_.backend().record(kernels).precede(*out_.stream);
  Download codes = workspace_.download(room, *out_.stream);
  out_.free = codes.ready;
  return codes;
}

Payload Ferry::stage(const Payload& codes) const {
  return in_.stream->on_host() ? codes : workspace_.pinned().copy_of(codes.bytes());
}

// The copies wait for nothing of the trainer's, so they run beside the step before the adoption.
void Ferry::bring(std::vector<Payload> parts, const std::function<void(const Parts&)>& use) {
  const Stream& kernels = workspace_.stream();
  const Backend& backend = workspace_.backend();
  Parts there;
  if (kernels.on_host()) {
    for (const Payload& part : parts) there.push_back(part.bytes());
    return use(there);
  }
  std::size_t bytes = 0;
  for (const Payload& part : parts) bytes += aligned_size(part.size());
  std::span<std::byte> room = in_.take(bytes);
  in_.free.precede(*in_.stream);
  for (const Payload& part : parts) {
    backend.copy(*in_.stream, room.data(), part.bytes().data(), part.size());
    there.emplace_back(room.first(part.size()));
    room = room.subspan(aligned_size(part.size()));
  }
  workspace_.keep(std::move(parts), *in_.stream);
  backend.record(*in_.stream).precede(kernels);
  use(there);
  in_.free = backend.record(kernels);
}

}  // namespace farsync
