#include <algorithm>
#include <cstdio>
#include <deque>

#include "base/error.h"
#include "base/scratch.h"
#include "base/text.h"
#include "data/formats/numpy_files.h"
#include "writer.h"

namespace cntk::scoring {
namespace {

/// An array that grows in a temporary file: its size, and its longest sequence, are known only at the end.
class Spool {
 public:
  Spool(const std::string& output, std::string name, DType dtype, std::span<const int64_t> sample, bool has_frames)
      : name_(std::move(name)),
        dtype_(dtype),
        sample_(sample.begin(), sample.end()),
        has_frames_(has_frames),
        file_(scratch_file_beside(output)) {
    if (!file_) fail_to_use();
  }

  void add(const void* elements, std::span<const int64_t> sample, int64_t frames) {
    if (!std::ranges::equal(sample, sample_))
      fail("the shape of {} varies, so it does not fit in an array; write .jsonl", quote(name_));
    const size_t bytes = frames * frame_bytes();
    if (std::fwrite(&bytes, sizeof bytes, 1, file_.get()) != 1 || std::fwrite(elements, 1, bytes, file_.get()) != bytes)
      fail_to_use();
    longest_ = std::max(longest_, frames);
    ++count_;
  }

  /// Sequences are padded with zeros.
  data::ArraySource source(bool has_batch_axis) {
    if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_to_use();
    Extents extents = sample_;
    if (has_frames_) extents.insert(extents.begin(), longest_);
    if (has_batch_axis) extents.insert(extents.begin(), count_);
    return {name_, dtype_, extents, [this](std::span<std::byte> buffer) { fill(buffer); }};
  }

 private:
  size_t frame_bytes() const { return element_count(sample_) * size_of(dtype_); }
  [[noreturn]] void fail_to_use() const {
    fail("{} can't wait beside the output for the end of the input: {}", quote(name_), last_system_error());
  }

  void fill(std::span<std::byte> buffer) {
    while (!buffer.empty()) {
      if (stored_left_ == 0 && padding_left_ == 0) {
        if (std::fread(&stored_left_, sizeof stored_left_, 1, file_.get()) != 1) fail_to_use();
        padding_left_ = longest_ * frame_bytes() - stored_left_;
      }
      const bool is_stored = stored_left_ > 0;
      size_t& left = is_stored ? stored_left_ : padding_left_;
      const size_t count = std::min(left, buffer.size());
      if (!is_stored) std::ranges::fill(buffer.first(count), std::byte{0});
      if (is_stored && std::fread(buffer.data(), 1, count, file_.get()) != count) fail_to_use();
      left -= count;
      buffer = buffer.subspan(count);
    }
  }

  std::string name_;
  DType dtype_;
  Extents sample_;
  bool has_frames_;
  OpenFile file_;
  int64_t count_ = 0;
  int64_t longest_ = 0;
  size_t stored_left_ = 0;
  size_t padding_left_ = 0;
};

class NpzWriter final : public Writer {
 public:
  NpzWriter(std::string path, OutputNames names) : path_(std::move(path)), names_(std::move(names)) {
    // Never committed: it shows now, not after the work, whether the file can be written.
    const AtomicFile probe(path_);
  }

  void write(const Scores& scores) override {
    has_batch_axis_ = !scores.is_whole;
    for (size_t i = 0; i < scores.ids.size(); ++i) {
      ids_.append(scores.ids[i]).push_back(0);
      longest_id_ = std::max(longest_id_, std::ssize(scores.ids[i]));
      size_t next = 0;
      const auto spool = [&](size_t output, std::string_view suffix, DType dtype, std::span<const int64_t> sample,
                             bool has_frames) -> Spool& {
        if (next == spools_.size())
          spools_.emplace_back(path_, names_.nodes[output] + std::string(suffix), dtype, sample, has_frames);
        return spools_[next++];
      };
      for (size_t output = 0; output < names_.nodes.size(); ++output) {
        const Slice slice = scores.slice(i, output);
        const auto& [values, starts, has_frames, classes] = *slice.output;
        const int64_t frames = slice.frames();
        const void* elements = values.data<std::byte>() + slice.first * size_of(values.dtype());
        Tensor halves;
        if (names_.are_half[output]) {
          halves = Tensor::copy_of(elements, values.dtype(), {frames * element_count(slice.sample())}, DType::f16);
          elements = halves.data();
        }
        spool(output, "", names_.are_half[output] ? DType::f16 : values.dtype(), slice.sample(), has_frames)
            .add(elements, slice.sample(), frames);
        if (!classes.empty())
          spool(output, "_classes", DType::i64, slice.sample(), has_frames)
              .add(classes.data() + slice.first, slice.sample(), frames);
        if (has_frames) spool(output, "_lengths", DType::i64, {}, false).add(&frames, {}, 1);
      }
    }
  }

  void finish(bool has_gaps) override {
    std::vector<data::ArraySource> arrays;
    for (Spool& spool : spools_) arrays.push_back(spool.source(has_batch_axis_));
    // A shard may hold no sequences.
    for (size_t i = 0; spools_.empty() && i < names_.nodes.size(); ++i)
      arrays.push_back({names_.nodes[i], DType::f32, {0}, [](auto) {}});
    if (has_gaps) arrays.push_back(array_of_ids());
    data::write_npz(path_, std::move(arrays));
  }

 private:
  data::ArraySource array_of_ids() const {
    const Tensor texts = Tensor::filled(DType::u8, {std::ranges::count(ids_, 0), longest_id_}, 0);
    for (size_t row = 0, at = 0; at < ids_.size(); ++row) {
      const std::string_view id(&ids_[at]);
      at += id.copy(texts.data<char>() + row * longest_id_, id.size()) + 1;
    }
    data::ArraySource source = data::array_source(std::ranges::count(names_.nodes, "ids") == 0 ? "ids" : "_ids", texts);
    source.is_text = true;
    return source;
  }

  std::string path_;
  OutputNames names_;
  std::deque<Spool> spools_;
  bool has_batch_axis_ = true;
  std::string ids_;  // each ends in a zero
  int64_t longest_id_ = 1;
};

}  // namespace

std::unique_ptr<Writer> open_npz(const std::string& path, OutputNames names) {
  return std::make_unique<NpzWriter>(path, std::move(names));
}

}  // namespace cntk::scoring
