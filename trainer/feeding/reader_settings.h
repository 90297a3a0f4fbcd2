#pragma once

#include "config/config.h"
#include "feeding/deserializer.h"
#include "feeding/order_options.h"

namespace cntk::feeding {

class Randomizer;

/// What a config's reader section says. Making one opens no data.
class ReaderSettings {
 public:
  /// Training shuffles unless told not to, scoring only if told to, and writing never.
  enum class Purpose { training, scoring, writing };

  /// An input of a network.
  struct Input {
    std::string name;
    Ints sample;
    bool wide = false;
  };

  struct Opened {
    std::unique_ptr<Randomizer> order;
    std::vector<size_t> streams;  ///< the one that feeds each input
  };

  ReaderSettings(const Setting& reader, Purpose purpose, Warn warn);

  bool is_sparse(std::string_view input) const;
  /// 0 unless sequences are cut for truncated back-propagation.
  int64_t truncation() const { return truncation_; }

  /// Fails unless each input has a stream of its size.
  void check(const std::vector<Input>& inputs) const;
  /// Only the streams that are needed will be parsed.
  Opened open(const std::vector<Input>& inputs, int threads) const;

 private:
  struct Stream {
    Setting setting;
    std::string alias;
    int64_t size;
    bool is_sparse;
    bool is_counted;
    size_t source;
  };
  using Opener =
      std::function<std::unique_ptr<Deserializer>(std::vector<data::StreamRequest> streams, bool needs_keys)>;

  void add_deserializer(const Config& section);
  void add_text(const Config& section);
  void read_order(const Config& reader);
  void read_truncation(const Config& reader);
  const Stream* find(std::string_view input) const;

  Setting reader_;
  Purpose purpose_;
  Warn warn_;
  std::vector<Opener> sources_;
  std::vector<Stream> streams_;
  OrderOptions order_;
  bool has_window_ = false;
  int64_t truncation_ = 0;
};

}  // namespace cntk::feeding
