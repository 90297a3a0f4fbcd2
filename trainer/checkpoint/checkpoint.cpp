#include "checkpoint/checkpoint.h"

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/output.h"
#include "checkpoint.pb.h"
#include "checkpoint/checksum.h"
#include "formats/onnx/tensors.h"
#include "formats/parse_message.h"

namespace cntk {
namespace {

constexpr std::string_view kMagic = "CNTKCKPT";
constexpr int64_t kVersion = 1;

using Arrays = google::protobuf::RepeatedPtrField<checkpoint::Array>;

void put(const loader::Position& position, checkpoint::Cursor::Position& saved) {
  saved.set_sweep(position.sweep);
  saved.set_window(position.window);
  saved.set_item(position.item);
}

loader::Position position_of(const checkpoint::Cursor::Position& saved) {
  return {saved.sweep(), saved.window(), saved.item()};
}

void put(const Progress& progress, checkpoint::Progress& saved) {
  saved.set_epochs(progress.epochs);
  saved.set_samples(progress.samples);
  saved.set_minibatches(progress.minibatches);
  saved.set_has_stopped(progress.has_stopped);
  saved.set_epoch_minibatches(progress.epoch_minibatches);
  saved.set_end_sweep(progress.end_sweep);
  saved.set_end_sample(progress.end_sample);
  saved.set_minibatch_size(progress.minibatch_size);
  saved.set_rate_per_sample(progress.rate);
  checkpoint::Cursor& cursor = *saved.mutable_cursor();
  put(progress.cursor.next, *cursor.mutable_next());
  cursor.set_samples(progress.cursor.samples);
  for (const loader::Cursor::Lane& lane : progress.cursor.lanes) {
    checkpoint::Cursor::Lane& added = *cursor.add_lanes();
    put(lane.sequence, *added.mutable_sequence());
    added.set_frame(lane.frame);
    added.set_piece(lane.piece);
  }
  saved.set_previous_criterion(progress.previous_criterion);
  saved.mutable_recent_criteria()->Assign(progress.recent_criteria.begin(), progress.recent_criteria.end());
  saved.mutable_recent_rates()->Assign(progress.recent_rates.begin(), progress.recent_rates.end());
  saved.set_rate_was_reduced(progress.rate_was_reduced);
  for (const auto& [criterion, best] : progress.best) {
    checkpoint::Progress::Best& added = *saved.add_best();
    added.set_criterion(criterion);
    added.set_value(best.value);
    added.set_epoch(best.epoch);
  }
  if (progress.fingerprints.network) saved.set_network(*progress.fingerprints.network);
  saved.mutable_data()->Assign(progress.fingerprints.data.begin(), progress.fingerprints.data.end());
}

Progress progress_of(const checkpoint::Progress& saved) {
  Progress progress{.epochs = saved.epochs(),
                    .samples = saved.samples(),
                    .minibatches = saved.minibatches(),
                    .has_stopped = saved.has_stopped(),
                    .epoch_minibatches = saved.epoch_minibatches(),
                    .end_sweep = saved.end_sweep(),
                    .end_sample = saved.end_sample(),
                    .minibatch_size = saved.minibatch_size(),
                    .rate = saved.rate_per_sample(),
                    .cursor = {position_of(saved.cursor().next()), saved.cursor().samples()},
                    .previous_criterion = saved.previous_criterion(),
                    .recent_criteria{saved.recent_criteria().begin(), saved.recent_criteria().end()},
                    .recent_rates{saved.recent_rates().begin(), saved.recent_rates().end()},
                    .rate_was_reduced = saved.rate_was_reduced()};
  for (const checkpoint::Cursor::Lane& lane : saved.cursor().lanes())
    progress.cursor.lanes.push_back({position_of(lane.sequence()), lane.frame(), lane.piece()});
  for (const checkpoint::Progress::Best& best : saved.best())
    progress.best[std::string(best.criterion())] = {best.value(), best.epoch()};
  if (saved.has_network()) progress.fingerprints.network = saved.network();
  progress.fingerprints.data.assign(saved.data().begin(), saved.data().end());
  return progress;
}

void declare(const Checkpoint::Tensors& tensors, Arrays& arrays) {
  for (const auto& [name, tensor] : tensors) {
    checkpoint::Array& array = *arrays.Add();
    array.set_name(name);
    array.set_element_type(onnx::element_type_of(tensor.dtype()));
    array.mutable_extents()->Assign(tensor.extents().begin(), tensor.extents().end());
  }
}

[[noreturn]] void fail_damaged() {
  fail("the checkpoint is damaged; remove it to go on from the last model, without the learner's state");
}

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail_damaged();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

template <class T>
T take_number(std::string_view& bytes) {
  T number;
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
  return number;
}

std::string_view take_elements(std::string_view& bytes, const checkpoint::Array& array) {
  const Extents extents(array.extents().begin(), array.extents().end());
  return take(bytes, element_count(extents) * size_of(onnx::dtype_of(array.element_type())));
}

Checkpoint::Tensors take_tensors(std::string_view& bytes, const Arrays& arrays) {
  Checkpoint::Tensors tensors;
  for (const checkpoint::Array& array : arrays) {
    const Extents extents(array.extents().begin(), array.extents().end());
    const DType type = onnx::dtype_of(array.element_type());
    tensors[std::string(array.name())] = Tensor::copy_of(take_elements(bytes, array).data(), type, extents, type);
  }
  return tensors;
}

checkpoint::Header take_header(std::string_view& bytes) {
  checkpoint::Header header;
  if (take(bytes, kMagic.size()) != kMagic || !parse_message(header, take(bytes, take_number<uint64_t>(bytes))))
    fail_damaged();
  if (header.version() > kVersion)
    refuse("the checkpoint has version {}, but this release reads up to version {}", header.version(), kVersion);
  return header;
}

Checkpoint parse(std::string_view whole) {
  std::string_view bytes = whole;
  const checkpoint::Header header = take_header(bytes);
  std::string_view tail = whole.substr(whole.size() - sizeof(uint32_t));
  const uint32_t checksum = crc32c(whole.substr(0, whole.size() - tail.size()));
  if (take_number<uint32_t>(tail) != checksum) fail_damaged();
  return {header.model_checksum(), progress_of(header.progress()), take_tensors(bytes, header.state()),
          take_tensors(bytes, header.parameters())};
}

}  // namespace

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  checkpoint::Header header;
  header.set_version(kVersion);
  header.set_model_checksum(checkpoint.model_checksum);
  put(checkpoint.progress, *header.mutable_progress());
  declare(checkpoint.state, *header.mutable_state());
  declare(checkpoint.parameters, *header.mutable_parameters());
  const std::string header_bytes = header.SerializeAsString();

  make_folders_for(path);
  AtomicFile file(path);
  uint32_t checksum = 0;
  const auto write = [&](const void* data, size_t size) {
    const std::string_view bytes(static_cast<const char*>(data), size);
    checksum = crc32c(bytes, checksum);
    file.write(bytes);
  };
  const uint64_t header_size = header_bytes.size();
  write(kMagic.data(), kMagic.size());
  write(&header_size, sizeof header_size);
  write(header_bytes.data(), header_size);
  for (const Checkpoint::Tensors* tensors : {&checkpoint.state, &checkpoint.parameters}) {
    for (const auto& [name, tensor] : *tensors) write(tensor.data(), tensor.bytes());
  }
  const uint32_t last = checksum;
  write(&last, sizeof last);
  file.commit();
}

bool is_checkpoint(const std::string& path) {
  return file_exists(path) && MappedFile(path).bytes().starts_with(kMagic);
}

Checkpoint read_checkpoint(const std::string& path) {
  const MappedFile file(path);
  return with_context(path, [&] { return parse(file.bytes()); });
}

std::string note_name(size_t rank) { return format("note/{}", rank); }

std::string read_note(const std::string& path) {
  if (!is_checkpoint(path)) return "";
  const MappedFile file(path);
  return with_context(path, [&] {
    std::string_view bytes = file.bytes();
    const checkpoint::Header header = take_header(bytes);
    for (const checkpoint::Array& array : header.state()) {
      if (const std::string_view elements = take_elements(bytes, array); array.name() == note_name(0))
        return std::string(elements);
    }
    return std::string();
  });
}

}  // namespace cntk
