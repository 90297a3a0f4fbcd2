#include "sgd/machine.h"

#include <algorithm>
#include <array>

#include "api/devices.h"
#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "distributed/world.h"

namespace cntk::sgd {
namespace {

using distributed::world;

/// The ranks on a machine take its GPUs in turn.
std::unique_ptr<Device> open_gpu_of_rank() {
  return open_device(format("gpu:{}", world().local_rank() % std::max(gpu_count(), 1)));
}

}  // namespace

Machine::Machine(const Config& command)
    : device_id_(command.find("deviceId")), precision_key_(command.find("precision")), threads_(available_cores()) {
  const std::string word = device_id_ ? lower_case(device_id_->text()) : "auto";
  if (word == "cpu" || word == "-1") {
    device_ = "cpu";
  } else if (!word.empty() && word.find_first_not_of("0123456789") == std::string::npos) {
    device_ = "gpu:" + word;
  } else if (device_id_ && word != "auto") {
    device_id_->reject("expected auto, cpu, -1 or the number of a GPU");
  }
  if (precision_key_) {
    constexpr std::array kTypes{DType::f32, DType::f64, DType::f16, DType::bf16};
    precision_ = kTypes.at(precision_key_->choice({"float", "double", "float16", "bfloat16"}));
  }
  // A negative number leaves so many cores free.
  if (const int64_t asked = command.integer("numCPUThreads", 0); asked != 0)
    threads_ = threads_for(static_cast<int>(std::clamp<int64_t>(asked > 0 ? asked : threads_ + asked, 1, INT32_MAX)));
  else
    threads_ = std::max(threads_ / world().sharing_cores(), 1);
}

std::unique_ptr<Device> Machine::choose(Log& log) const {
  try {
    if (!device_.empty()) return open_device(device_);
    return world().is_joined() ? open_gpu_of_rank() : open_freest_gpu();
  } catch (const Error& error) {
    if (!device_.empty()) throw Error(error.kind(), device_id_->describe(error.what()));
    log.line(cntk::format("deviceId = auto takes the CPU: {}.", error.what()));
    return open_device("cpu");
  }
}

void Machine::settle_precision(const Network& network, const Device& device, Log& log) {
  if (!precision_key_) return;
  const bool is_double = std::ranges::any_of(network.nodes, [](const NetworkNode& node) {
    return node.operation == "Input" && node.attributes.dtype("dtype") == DType::f64;
  });
  if (is_double != (precision_ == DType::f64)) {
    log.warn(precision_key_->describe(
        cntk::format("has no effect: the model was saved in {}, and keeps that", is_double ? "double" : "float")));
    precision_ = is_double ? DType::f64 : DType::f32;
  } else if (is_half(precision_) && !device.multiplies_in(precision_)) {
    log.warn(precision_key_->describe("has no effect on the CPU, which computes in float"));
    precision_ = DType::f32;
  }
}

std::unique_ptr<Device> Machine::open(const Network& network, Log& log) {
  if (std::exchange(has_chosen_, true)) return open_device(device_);
  std::unique_ptr<Device> device = choose(log);
  const std::string name = device->name();
  const size_t space = std::min(name.find(' '), name.size());
  device_ = name.starts_with("gpu:") ? name.substr(0, space) : "cpu";
  log.line(device_ == "cpu" ? cntk::format("Using CPU with {} thread{}.", threads_, threads_ == 1 ? "" : "s")
                            : cntk::format("Using GPU {}.", name.substr(name.find(':') + 1)));
  settle_precision(network, *device, log);
  return device;
}

}  // namespace cntk::sgd
