#pragma once

#include <mutex>

#include "data/formats/reader.h"

namespace cntk::loader {

/// The memory of large batches that have been used. Fresh memory takes several times as long to fill, page by page.
/// Any thread may call.
class BufferPool {
 public:
  void take_from(data::Batch used);
  /// Gives the streams of an empty batch the memory of an earlier one from the same source, if there is any.
  void give_to(data::Batch& empty);

 private:
  std::mutex mutex_;
  std::vector<data::Batch> batches_;
};

}  // namespace cntk::loader
