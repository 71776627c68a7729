// The control part of a frame. These two translations are the only code that sees Protobuf.
#pragma once

#include <string>
#include <string_view>

#include "proto/messages.h"
#include "proto/records.h"

namespace farsync {

std::string to_protobuf(const Message& message);
std::string to_protobuf(const Record& record);

// Every number is checked against its range, so that the rest of the code can trust it.
Message message_from_protobuf(std::string_view control, const Payload& payload);
Record record_from_protobuf(std::string_view control, const Payload& payload);

}  // namespace farsync
