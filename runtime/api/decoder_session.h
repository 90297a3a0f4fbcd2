#pragma once

#include "api/decoder.h"
#include "api/session.h"

namespace cntk {

/// A Session for the ports of a model's Decoder. Neighbouring sequences with equally many new tokens share a run.
class DecoderSession {
 public:
  /// Both must outlive it, and the session must serve nobody else.
  DecoderSession(const Decoder& decoder, Session& session);

  const Port& input(size_t index) const;
  void set_input(size_t index, const TensorView& data);
  void unset_input(size_t index);
  void set_output(size_t index, const OutputBuffer& destination);
  /// With no states, every sequence starts afresh.
  void run(std::span<State* const> states = {});
  TensorView output(size_t index);
  void trim();

 private:
  struct Input {
    bool is_set = false;
    TensorView given;
    Extents shape;
    Ints starts;
    bool is_passed_on = false;  ///< whole, so that it need not be again
  };
  struct Output {
    OutputBuffer destination;
    TensorView view;
    Extents shape;
    std::vector<std::byte> joined;  ///< from several runs
    size_t bytes = 0;
  };
  /// The sequences of one run.
  struct Group {
    std::span<State* const> states;
    int64_t first;
    int64_t new_tokens;
    bool is_all;
  };

  void check_inputs(size_t states);
  /// Gives each state a block of its own, with room for the new tokens.
  void make_room(const Group& group);
  void pass_inputs(const Group& group);
  /// Lengths are padded to a multiple of `step`.
  void run_padded(const Group& group, int64_t step);
  void supply(const Group& group, int64_t past, int64_t keys);
  void run_group(const Group& group);
  void take_outputs(const Group& group);

  const Decoder& decoder_;
  Session& session_;
  CachePool& pool_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  Ints starts_;  // of the sequences
  std::vector<Ints> supplied_;
  std::vector<portable::CacheRow> rows_;
  bool has_outputs_ = false;
};

}  // namespace cntk
