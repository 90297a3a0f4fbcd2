#include <cntk/eval.hpp>
#include <thread>

#include "api/devices.h"
#include "base/file.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "passes/streaming.h"
#include "support/cases.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

eval::Model streaming(const std::string& name) {
  return eval::Model(CNTK_FIXTURES "/cases/" + name + "/model.cntk", {.streaming = true});
}

class RunningSum : public testing::Test {
 protected:
  float add(float number, eval::State& state) {
    frame[0] = number;
    session.set_input(0, eval::Tensor::dense(frame, {1, 2}));
    session.run(state);
    return session.output().values()[0];
  }

  std::array<float, 2> frame{};
  eval::Model model = streaming("running-sum");
  eval::Session session{model};
  eval::State first{model};
  eval::State second{model};
};

TEST_F(RunningSum, StreamsInterleaveWithoutLeaking) {
  for (const auto& [number, sum] : {std::pair{1.0F, 1.0F}, {2.0F, 3.0F}, {3.0F, 6.0F}}) {
    EXPECT_EQ(add(number, first), sum);
    EXPECT_EQ(add(10 * number, second), 10 * sum);
  }
  session.run();
  EXPECT_EQ(session.output().values()[0], 30);
}

TEST_F(RunningSum, AStateIsResetCopiedSavedAndRestored) {
  add(5, first);
  eval::State copy = first;
  second.restore(first.save());
  first.reset();
  EXPECT_EQ(add(1, first), 1);
  EXPECT_EQ(add(2, copy), 7);
  EXPECT_EQ(add(3, second), 8);
}

TEST_F(RunningSum, AStateOfFormat1IsRead) {
  first.restore(MappedFile(CNTK_FIXTURES "/frozen/running-sum.state1").bytes());
  EXPECT_EQ(add(1, first), 6);
}

TEST_F(RunningSum, AWrongStateIsRefusedAndChangesNothing) {
  add(5, first);
  eval::State other(streaming("looks-only-back"));
  EXPECT_TRUE(fails_with("another model", [&] { first.restore(other.save()); }));
  EXPECT_TRUE(fails_with("another model", [&] { add(1, other); }));
  EXPECT_TRUE(fails_with("not a saved state", [&] { first.restore("CNTK"); }));
  EXPECT_EQ(add(1, first), 6);
}

TEST(Streaming, AModelThatLooksAheadSaysWhere) {
  EXPECT_TRUE(fails_with("looks ahead, to later frames", [] { streaming("tagger"); }));
}

TEST(Streaming, ResetFlagsSayWhichSequencesGoOn) {
  eval::Session session(streaming("running-sum"));
  const std::array<float, 4> frames{1, 0, 10, 0};
  session.set_input(0, eval::Tensor::dense(frames, {2, 2}));
  const auto sums_after = [&](std::array<uint8_t, 2> resets) {
    EXPECT_EQ(cntk_session_run_with_resets(session.get(), resets.data(), resets.size()), CNTK_STATUS_OK);
    return std::pair(session.output().values()[0], session.output().values()[2]);
  };
  EXPECT_EQ(sums_after({0, 1}), std::pair(1.0F, 10.0F));
  EXPECT_EQ(sums_after({0, 0}), std::pair(2.0F, 20.0F));
  EXPECT_EQ(sums_after({1, 0}), std::pair(1.0F, 30.0F));
}

/// Feeds two sequences of 7 frames in pieces, some of them empty.
void expect_pieces_give_the_whole(const ModelGraph& whole, const std::string& device) {
  const Feeds feeds(whole, {7, 7});
  const Tensor expected = evaluate(whole.graph, feeds.tensors, feeds.sizes).back();
  const Tensor& x = feeds.tensors[whole.inputs[0].position];
  const int64_t width = x.extents()[1];
  const int64_t result_width = expected.extents()[1];

  ModelGraph graph = whole;
  carry_state_between_calls(graph);
  const auto model = std::make_shared<const Model>(graph, open_device(device), DType::f32);
  Session session(model, 0, false);
  std::array states{State(model), State(model)};
  const Tensor found(DType::f32, expected.extents());
  Ints next{0, 7};
  for (const Ints& starts : {Ints{0, 1, 4}, Ints{0, 0, 1}, Ints{0, 4, 5}, Ints{0, 2, 4}}) {
    std::vector<float> piece;
    for (const int i : {0, 1})
      std::copy_n(x.data<float>() + next[i] * width, (starts[i + 1] - starts[i]) * width, std::back_inserter(piece));
    session.set_input(0, {DType::f32, piece.data(), Extents{starts[2], width}, starts});
    session.run(std::array{states.data(), &states[1]});
    const auto* result = static_cast<const float*>(session.output(whole.outputs.size() - 1).values);
    for (const int i : {0, 1}) {
      std::copy(result + starts[i] * result_width, result + starts[i + 1] * result_width,
                found.data<float>() + next[i] * result_width);
      next[i] += starts[i + 1] - starts[i];
    }
  }
  EXPECT_TRUE(is_close(found, expected, 1e-5)) << device;
}

TEST(Streaming, PiecesGiveWhatTheWholeDoes) {
  Builder b;
  const Sequences x = b.sequences({4});
  const Value taps = flatten_from(sliding_windows(x, {3, 1, 2, SequenceWindow::Padding::causal}, "").frames, 1);
  const Value delayed =
      shift({matmul(taps, b.matrix(12, 5)), x.axis}, 2, expand(b.weights({2, 5}), {x.axis.batch(), 2, 5}));
  for (const ModelGraph& model : {b.finish({delayed}), case_called("projected_lstm").model()}) {
    expect_pieces_give_the_whole(model, "cpu");
    if (why_no_gpu().empty()) expect_pieces_give_the_whole(model, "gpu");
  }
}

/// More states than one block of the pool or one launch holds, in another order each time, while other threads do the
/// same.
void expect_many_states_stay_apart(const char* device) {
  constexpr int kSequences = 300;
  const eval::Model model(CNTK_FIXTURES "/cases/running-sum/model.cntk", {.device = device, .streaming = true});
  const auto serve = [&] {
    eval::Session session(model, {.threads = 1});
    std::vector<eval::State> states(kSequences, eval::State(model));
    for (int round = 1; round <= 4; ++round) {
      std::vector<float> frames;
      std::vector<cntk_state*> order;
      for (int i = 0; i < kSequences; ++i) {
        const int sequence = (i * 7 + round * 11) % kSequences;
        frames.insert(frames.end(), {static_cast<float>(sequence), 1});
        order.push_back(states[sequence].get());
      }
      session.set_input(0, eval::Tensor::dense(frames, {kSequences, 2}));
      ASSERT_EQ(cntk_session_continue(session.get(), order.data(), order.size()), CNTK_STATUS_OK);
      for (size_t i = 0; i < frames.size(); ++i) ASSERT_EQ(session.output().values()[i], frames[i] * round) << device;
      states[round].restore(states[round].save());
    }
  };
  const std::array threads{std::jthread(serve), std::jthread(serve)};
}

TEST(Streaming, ManyStatesStayApart) {
  expect_many_states_stay_apart("cpu");
  if (why_no_gpu().empty()) expect_many_states_stay_apart("gpu");
}

}  // namespace
}  // namespace cntk::test
