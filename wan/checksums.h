// Encodes and decodes frames, those with large payloads on threads beside the event loop's. One
// loop serves every stream of a process, and should spend its time on sockets.
#pragma once

#include <string>

#include "proto/frame.h"
#include "wan/asio_time.h"

namespace farsync {

asio::awaitable<Frame> encode_beside(Message message);
asio::awaitable<Message> decode_beside(FrameHeader header, std::string control, Payload payload);

}  // namespace farsync
