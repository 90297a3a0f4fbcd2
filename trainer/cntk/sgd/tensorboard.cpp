#include "sgd/tensorboard.h"

#include <png.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "base/file_system.h"
#include "base/output.h"
#include "base/process.h"
#include "checkpoint/checksum.h"
#include "tensorboard.pb.h"

namespace cntk::sgd {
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
  return std::string(bytes) + bytes_of(std::rotr(crc32c(bytes), kRotation) + kMask);
}

/// `planes` has a channel after another.
std::string png_of(std::span<const double> planes, int64_t channels, int64_t height, int64_t width) {
  const auto [least, most] = std::ranges::minmax(planes);
  const double scale = most > least ? UINT8_MAX / (most - least) : 0;
  std::vector<uint8_t> pixels(planes.size());
  for (int64_t i = 0; i < std::ssize(pixels); ++i)
    pixels[i] = std::lround((planes[i % channels * height * width + i / channels] - least) * scale);

  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<uint32_t>(width),
                  .height = static_cast<uint32_t>(height),
                  .format = channels == 1   ? PNG_FORMAT_GRAY
                            : channels == 3 ? PNG_FORMAT_RGB
                                            : PNG_FORMAT_RGBA};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) == 0)
    fail("the image can't be encoded: {}", &image.message[0]);
  return bytes.substr(0, size);
}

}  // namespace

TensorBoard::TensorBoard(const std::string& folder, const Network& network)
    : path_(cntk::format("{}/events.out.tfevents.{:.6f}.{}", folder, wall_time(), process_id())),
      file_(nullptr, std::fclose) {
  make_folders_for(path_);
  file_ = open_file(path_, Access::write);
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
  if (!network.nodes.empty()) append(second.SerializeAsString());
}

void TensorBoard::add(const std::string& tag, double value, int64_t step) {
  tensorboard::Event event = new_event();
  event.set_step(step);
  tensorboard::Summary::Entry& scalar = *event.mutable_summary()->add_entries();
  scalar.set_tag(tag);
  scalar.set_value(static_cast<float>(value));
  append(event.SerializeAsString());
}

void TensorBoard::add_images(const std::string& tag, const Tensor& images, int64_t step) {
  const Extents& shape = images.extents();
  if (shape.size() != 4 || images.size() == 0 || shape[1] == 2 || shape[1] > 4)
    fail("expected images of the shape [count, 1 or 3 or 4, height, width], found {}", to_string(shape));
  const std::vector<double> numbers = images.to_doubles();
  const int64_t size = images.size() / shape[0];
  tensorboard::Event event = new_event();
  event.set_step(step);
  for (int64_t i = 0; i < shape[0]; ++i) {
    tensorboard::Summary::Entry& entry = *event.mutable_summary()->add_entries();
    entry.set_tag(cntk::format("{}/image/{}", tag, i));
    tensorboard::Summary::Image& image = *entry.mutable_image();
    image.set_channels(static_cast<int32_t>(shape[1]));
    image.set_height(static_cast<int32_t>(shape[2]));
    image.set_width(static_cast<int32_t>(shape[3]));
    image.set_png(png_of(std::span(numbers).subspan(i * size, size), shape[1], shape[2], shape[3]));
  }
  append(event.SerializeAsString());
}

void TensorBoard::append(std::string_view record) {
  write_and_flush(file_.get(), path_, with_checksum(bytes_of<uint64_t>(record.size())) + with_checksum(record));
}

}  // namespace cntk::sgd
