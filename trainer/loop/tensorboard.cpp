#include "loop/tensorboard.h"

#include <absl/crc/crc32c.h>
#include <unistd.h>

#include <bit>
#include <chrono>

#include "base/error.h"
#include "base/file.h"
#include "loop/files.h"
#include "tensorboard.pb.h"

namespace cntk::loop {
namespace {

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

tensorboard::Event new_event() {
  tensorboard::Event event;
  event.set_wall_time(wall_time());
  return event;
}

template <class T>
std::string bytes_of(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_checksum(std::string_view bytes) {
  constexpr uint32_t kMask = 0xa282ead8;
  constexpr int kRotation = 15;
  return std::string(bytes) + bytes_of(std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), kRotation) + kMask);
}

}  // namespace

TensorBoard::TensorBoard(const std::string& folder, const Network& network)
    : path_(cntk::format("{}/events.out.tfevents.{:.6f}.{}", folder, wall_time(), getpid())),
      file_(nullptr, std::fclose) {
  make_folders_for(path_);
  file_.reset(std::fopen(path_.c_str(), "wbe"));
  tensorboard::Event first = new_event();
  first.set_file_version("brain.Event:2");
  append(first.SerializeAsString());

  tensorboard::Event second = new_event();
  for (const NetworkNode& node : network.nodes) {
    tensorboard::Graph::Node& added = *second.mutable_graph()->add_nodes();
    added.set_name(node.uid);
    added.set_operation(node.operation);
    for (const int input : node.inputs) added.add_inputs(network.nodes[input].uid);
  }
  append(second.SerializeAsString());
}

void TensorBoard::add(const std::string& tag, double value, int64_t step) {
  tensorboard::Event event = new_event();
  event.set_step(step);
  tensorboard::Summary::Scalar& scalar = *event.mutable_summary()->add_scalars();
  scalar.set_tag(tag);
  scalar.set_value(static_cast<float>(value));
  append(event.SerializeAsString());
}

void TensorBoard::append(std::string_view record) {
  const std::string bytes = with_checksum(bytes_of<uint64_t>(record.size())) + with_checksum(record);
  if (!file_ || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0)
    fail("{}: can't be written: {}", path_, last_system_error());
}

}  // namespace cntk::loop
