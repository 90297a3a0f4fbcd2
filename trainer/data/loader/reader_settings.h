#pragma once

#include "data/loader/order_options.h"
#include "data/loader/source.h"

namespace cntk::loader {

class Randomizer;

/// What a config's reader section says. Making one opens no data.
class ReaderSettings {
 public:
  /// Training shuffles unless told not to, scoring only if told to, and writing never.
  enum class Purpose { training, scoring, writing };

  /// An input of a network.
  struct Input {
    std::string name;
    Ints sample;  ///< row-major; -1 where the data decides
    DType dtype = DType::f32;
    std::string headings;  ///< as in a StreamRequest
  };

  struct Opened {
    std::unique_ptr<Randomizer> order;
    std::vector<size_t> streams;  ///< the one that feeds each input
  };

  /// `given` come before any that the section names. `tell` takes what the user should know, though nothing is wrong;
  /// without it, that is a warning.
  ReaderSettings(const Setting& reader, Purpose purpose, Warn warn, Sources given = {}, Warn tell = {});

  /// An input for each stream. It may read the header of a file.
  std::vector<Input> all_streams() const;
  /// Whether the config names a stream for this input.
  bool lists(std::string_view input) const { return find(input).has_value(); }
  /// 0 unless sequences are cut for truncated back-propagation.
  int64_t truncation() const { return truncation_; }
  /// What minibatchSize must be multiplied by to give samples. In CNTK's older readers it is the length of one lane.
  int64_t minibatch_factor() const { return truncation_ > 0 ? std::max<int64_t>(order_.sequences, 1) : 1; }
  /// Whether an epochSize beyond the data means all of it, rather than going round again.
  bool stops_after_sweep() const { return stops_after_sweep_; }

  /// Fails unless each input has a stream of its size.
  void check(const std::vector<Input>& inputs) const;
  /// Only the streams that are needed will be parsed. Where a table's headings don't say, inputs take its columns in
  /// this order.
  Opened open(const std::vector<Input>& inputs, int threads) const;

 private:
  struct Match {
    size_t source;
    StreamSettings stream;
  };

  void check_streams() const;
  void read_order(const Config& reader, bool splits_frames);
  void read_packing(const Config& reader, bool counts_sequences);
  std::optional<Match> find(std::string_view input) const;
  Match match(const Input& input) const;
  OrderOptions order_for(const Source& first, int64_t chunks, int threads) const;

  Setting reader_;
  Purpose purpose_;
  Warn warn_;
  Warn tell_;
  Sources sources_;
  OrderOptions order_;
  bool has_window_ = false;
  bool stops_after_sweep_ = false;
  int64_t truncation_ = 0;
};

}  // namespace cntk::loader
