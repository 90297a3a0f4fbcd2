#pragma once

#include <climits>
#include <string_view>

namespace cntk {

/// Fills a protobuf message. False if the bytes are damaged, or more than protobuf takes.
template <class Message>
bool parse_message(Message& message, std::string_view bytes) {
  return bytes.size() <= INT_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

}  // namespace cntk
