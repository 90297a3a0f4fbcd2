#pragma once

#include <future>

#include "data/loader/buffer_pool.h"
#include "data/loader/deserializer.h"
#include "data/loader/order_options.h"

namespace cntk::loader {

/// Some chunks, and the order of what is in them.
struct Window {
  static constexpr int32_t kWhole = -1;
  struct Item {
    uint32_t chunk;
    uint32_t sequence;
    int32_t frame;
    int32_t samples;
  };

  int64_t sweep = 0;
  int64_t begin = 0;  ///< the chunks are [begin, end) of the sweep's order
  int64_t end = 0;
  std::vector<std::shared_ptr<const Chunk>> chunks;
  std::vector<Item> items;
};

/// Shuffles the chunks for each sweep, and then the sequences within each window of them. The order depends only on the
/// data and the options, on any machine. While one window is in use the next is read, so memory holds two.
class Randomizer {
 public:
  Randomizer(std::unique_ptr<Deserializer> data, const OrderOptions& options);

  const Deserializer& data() const { return *data_; }
  const OrderOptions& options() const { return options_; }
  /// They are here so that they outlast an epoch.
  BufferPool& spares() { return spares_; }
  /// For a caller that copies only its shard of each minibatch.
  void expect_share();
  /// For a cursor that points outside the data.
  [[noreturn]] void fail_changed() const;
  /// For one caller at a time.
  std::shared_ptr<const Window> window(int64_t sweep, int64_t begin);

 private:
  std::shared_ptr<const Window> make_window(int64_t sweep, int64_t begin);
  std::vector<std::shared_ptr<const Chunk>> read(std::span<const size_t> chunks);
  int64_t add_items(Window& window, const std::shared_ptr<const Chunk>& chunk) const;

  std::unique_ptr<Deserializer> data_;
  OrderOptions options_;
  BufferPool spares_;
  std::vector<std::weak_ptr<const Chunk>> alive_;
  std::vector<std::shared_ptr<const Chunk>> kept_;
  std::shared_ptr<const Window> current_;
  std::pair<int64_t, int64_t> ahead_of_;  // the sweep and beginning of ahead_
  std::future<std::shared_ptr<const Window>> ahead_;
};

}  // namespace cntk::loader
