#pragma once

#include "builder/builder.h"
#include "config/config.h"

namespace cntk::ndl {

/// The keys of a SimpleNetworkBuilder.
struct SimpleNetwork {
  enum class Kind {
    feed_forward,
    rnn,
    lstm,
    class_rnn,
    log_bilinear,
    neural_lm,
    class_lstm,
    nce_lstm,
    conditional_lstm
  };

  explicit SimpleNetwork(const Config& section);
  /// Gives the roots.
  std::vector<int> build(NetworkBuilder& builder) const;

  SourcePlace place;
  Kind kind = Kind::feed_forward;
  Ints sizes;
  /// Operations, of which the last goes on; empty for none.
  std::vector<std::string> activations;
  std::string criterion;
  std::string metric;
  Initializer initializer;
  bool normalizes = false;
  bool needs_prior = false;
  bool drops_out = false;

  bool sparse_input = false;
  Ints recurrent_layers;
  double initial_state = 0;
  int64_t context_words = 0;
  int64_t earlier_words = 0;
  int64_t classes = 0;
  int64_t noise_samples = 0;
  int64_t auxiliary_size = 0;
  Ints gemm_mmas;
  /// The initial bias of an LSTM's input, forget and output gate; none if the gate is always open.
  std::map<char, std::optional<double>> gates;
};

}  // namespace cntk::ndl
