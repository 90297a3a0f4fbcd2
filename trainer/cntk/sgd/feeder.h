#pragma once

#include "api/feed.h"
#include "data/loader/prefetcher.h"
#include "data/loader/reader_settings.h"
#include "formats/cntk/network.h"

namespace cntk::sgd {

/// Fails unless the reader can feed the inputs that `nodes` need. It opens no data.
void check_reader(const loader::ReaderSettings& reader, const Network& network, const std::vector<int>& nodes);

/// A reader, opened for the inputs that some nodes need.
class Feeder {
 public:
  Feeder(const loader::ReaderSettings& reader, const Network& network, const std::vector<int>& nodes, int threads);
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder();

  /// Tells each input the headings of the columns that feed it, so that it finds them in any other table.
  void record_headings(Network& network) const;

  /// One at a time.
  loader::Prefetcher read(const loader::Cursor& from, loader::Stretch stretch);
  /// The sweep before which the reader ends a stretch that begins here, however long that is meant to be.
  int64_t sweep_limit(const loader::Position& from) const;
  /// Where a stretch from the beginning ends.
  loader::Cursor end_of(const loader::Stretch& stretch);

  /// A view for each port, good until the next call and while the minibatch lives.
  std::vector<TensorView> views(const loader::Minibatch& minibatch, const std::vector<Port>& ports);
  /// The most samples of any input that is tagged as a feature; 0 if none is.
  int64_t feature_samples(const loader::Minibatch& minibatch) const;
  /// The nodes of the inputs that are read as sparse.
  const std::vector<int>& sparse_inputs() const { return sparse_inputs_; }

 private:
  /// `leader` is the first port on the same axis.
  void check_lengths(const data::Batch& batch, const Port& port, const Port& leader) const;

  std::unique_ptr<loader::Randomizer> order_;
  std::map<std::string, size_t> streams_;  // by the input's uid
  std::vector<size_t> features_;
  std::vector<int> sparse_inputs_;
  std::vector<Extents> shapes_;
  bool stops_after_sweep_;
};

/// How much of a stretch is done after a minibatch. The stretch must be one sweep, or begin at the sample `begin`.
double fraction_done(const loader::Minibatch& minibatch, const loader::Stretch& stretch, int64_t begin = 0);

}  // namespace cntk::sgd
