// libcntktrain's trainers and readers.
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numbers>

#include "base/process.h"
#include "train_library/support.h"

namespace train_test {
namespace {

/// Windows allows no double quote in a name.
constexpr char kQuote = std::filesystem::path::preferred_separator == '/' ? '"' : '\'';

class Trainers : public testing::Test {
 protected:
  Trainers() { std::filesystem::create_directories(folder); }
  ~Trainers() override { std::filesystem::remove_all(folder); }

  std::string file(const std::string& name, const std::string& text) const {
    std::ofstream(folder + name) << text;
    return folder + name;
  }

  /// The loss is the mean of w x, whose gradient is (3, 4).
  Floats after_two_steps(const std::string& learner, const Settings& settings) const {
    const Variable w = parameter({2}, {{"value", 1}});
    Trainer trainer(make("reduce_sum", {w * input("x", {2})}), learner, settings);
    for (int step = 0; step < 2; ++step) trainer.train({{"x", Tensor::dense(Floats{2, 8, 4, 0}, {2, 2})}});
    return values_of(w);
  }

  // Signs that mean something in a config must stay as they are.
  const std::string folder =
      testing::TempDir() + "train $a$ " + kQuote + "#;" + std::to_string(cntk::process_id()) + "/";
};

TEST_F(Trainers, EachLearnerFollowsItsFormula) {
  const auto moved = [](float steps) { return Floats{1 - 0.3F * steps, 1 - 0.4F * steps}; };
  expect_near(after_two_steps("sgd", {{"rate", 0.1}}), moved(2));
  expect_near(after_two_steps("sgd", {{"rate", 0.1}, {"clip_norm", 1}}), moved(0.4));
  expect_near(after_two_steps("sgd", {{"rate", 0.1}, {"l2", 1}}), {0.24, 0.05});
  expect_near(after_two_steps("momentum", {{"rate", 0.1}, {"momentum", 0.5}}), moved(0.5 + 0.75));
  expect_near(after_two_steps("nesterov", {{"rate", 0.1}, {"momentum", 0.5}}), moved(0.75 + 0.875));
  expect_near(after_two_steps("adagrad", {{"rate", 0.1}}), Floats(2, 0.9F - 0.1F / std::numbers::sqrt2_v<float>));
  expect_near(after_two_steps("adam", {{"rate", 0.1}}), {0.8, 0.8});
}

TEST_F(Trainers, TakeAPrecisionAndRecomputationAmongTheirSettings) {
  expect_near(after_two_steps("sgd", {{"rate", 0.1}, {"precision", "fp32"}, {"recompute", true}}), {0.4, 0.2});
  expect_error("needs a GPU", [&] { after_two_steps("sgd", {{"rate", 0.1}, {"precision", "bf16"}}); });
  expect_error("must be 'fp32'", [&] { after_two_steps("sgd", {{"rate", 0.1}, {"precision", "half"}}); });
}

TEST_F(Trainers, ProgressCoversTheStepsSinceItWasAskedForAndOnlyChosenParametersLearn) {
  const Variable x = input("x", {}, {{"type", "float64"}});
  const Variable w = parameter({}, {{"value", 1}});
  const Variable frozen = parameter({}, {{"value", 2}});
  Trainer trainer(w * x * frozen, "sgd", {{"rate", 0.5}}, {.metric = x, .parameters = {w}});
  trainer.train({{"x", Tensor::dense(Floats{1, 3}, {2})}});
  trainer.set_rate(0.25);
  trainer.train({{"x", Tensor::dense(Floats{5}, {1})}});
  const cntk_progress progress = trainer.progress();
  EXPECT_EQ(progress.samples, 3);
  EXPECT_DOUBLE_EQ(progress.loss, (2.0 + 6 - 10) / 3);
  EXPECT_DOUBLE_EQ(progress.metric, 3);
  EXPECT_DOUBLE_EQ(trainer.test({{"x", Tensor::dense(Floats{1}, {1})}}).loss, -3.5 * 2);
  EXPECT_EQ(trainer.progress().samples, 0);
  expect_error("", [&] { trainer.train({{"x", Tensor::dense(Floats{NAN}, {1})}}); });
  EXPECT_EQ(w.evaluate().values<double>()[0], -3.5);
}

TEST_F(Trainers, ARecurrentModelResumesExactlyAndScoresAsItWasTrained) {
  std::string text;
  for (int id = 0; id < 30; ++id) {
    text += std::to_string(id) + " |words " + std::to_string(id % 3) + ":1 |label " + std::to_string(id % 3) + ":1\n";
    for (int more = 0; more < id % 4; ++more) text += std::to_string(id) + " |words 3:1\n";
  }
  const std::string path = file("data.ctf", text);
  const auto train = [&](bool resumes) {
    set_seed(5);
    const Variable words = input("words", {4}, {{"sequence", true}, {"sparse", true}});
    const Variable label = input("label", {3}, {{"sparse", true}});
    const Variable frames =
        make("gru", {lstm(embedding(words, 6), 8, {{"layers", 2}, {"bidirectional", true}})}, {{"outputs", 5}});
    const Variable own = recurrence(frames, {5}, [&](const Variable& state) { return tanh(dense(state, 5) + frames); });
    const Variable z = dense(dropout(make("sequence_last", {own}), 0.05), 3, {{"name", "z"}});
    Trainer trainer(cross_entropy_with_softmax(z, label), "adam", {{"rate", 0.03}},
                    {.metric = classification_error(z, label)});
    Reader reader = Reader::ctf(path, {words, label}, 10);
    if (resumes) trainer.restore_checkpoint(folder + "saved", &reader);
    for (int step = 0; const auto minibatch = reader.next(16); ++step) {
      trainer.train(*minibatch);
      if (step == 6 && !resumes) trainer.save_checkpoint(folder + "saved", &reader);
    }
    const cntk_progress tested = trainer.test(Reader::ctf(path, {words, label}).next(1000).value_or(Minibatch()));
    EXPECT_EQ(tested.samples, 30);
    EXPECT_EQ(tested.metric, 0);
    return z;
  };
  const Variable z = train(false);
  const Floats one_hot{0, 1, 0, 0, 0, 0, 0, 1};
  const Shape starts{0, 2};
  const Tensor sentence = Tensor::dense(one_hot, {2, 4}, starts);
  EXPECT_EQ(values_of(train(true), {{"words", sentence}}), values_of(z, {{"words", sentence}}));

  z.save(folder + "model");
  cntk::eval::Session session{cntk::eval::Model(folder + "model")};
  session.set_input(0, sentence);
  session.run();
  const std::span<const float> scores = session.output().values();
  expect_near({scores.begin(), scores.end()}, values_of(z, {{"words", sentence}}));
}

TEST_F(Trainers, AReaderJoinsAListOfDeserializersAndTellsWhatItLeavesOut) {
  Settings settings{{"randomize", false}, {"randomisationSeed", 1}};
  for (const auto& [index, name, text] :
       {std::tuple("0", "a", "7 |a 1\n8 |a 2\n9 |a 3\n"), std::tuple("1", "b", "9 |b 30\n7 |b 10\n")}) {
    const std::string part = std::string("deserializers.") + index;
    settings.insert(settings.end(), {{part + ".type", "CNTKTextFormatDeserializer"},
                                     {part + ".file", file(name, text)},
                                     {part + ".input." + name + ".dim", 1},
                                     {part + ".input." + name + ".format", "dense"}});
  }
  std::string heard;
  const auto log = [](void* to, cntk_log_level, const char* message) { *static_cast<std::string*>(to) += message; };
  Reader reader(settings, 1, log, &heard);
  EXPECT_EQ(values_of(input("a", {1}) + input("b", {1}), reader.next(10).value_or(Minibatch())), (Floats{11, 33}));
  EXPECT_FALSE(reader.next(10));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "has no sequence with the key '8'", heard);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the nearest known key is 'randomizationSeed'", heard);
}

TEST_F(Trainers, PluginsReadAndComputeAndEachLibraryIsToldOfItsOwn) {
  add_plugin(CNTK_FASTA_PLUGIN);
  add_plugin(CNTK_SNAKE_PLUGIN);
  const Variable bases = input("bases", {4}, {{"sequence", true}});
  const Variable y = make("Snake", {make("sequence_sum", {bases})}, {{"frequency", 2}});
  const auto snake = [](float x) { return x + std::sin(2 * x) * std::sin(2 * x) / 2; };
  Reader reader({{"readerType", "Fasta"}, {"file", file("dna.fa", ">one 1\nAAC\nT\n")}});
  expect_near(values_of(y, reader.next(10).value_or(Minibatch())), {snake(2), snake(1), 0, snake(1)});

  y.save(folder + "model");
  const cntk::eval::Network network(folder + "model", {CNTK_SNAKE_PLUGIN});
  cntk::eval::Session session{cntk::eval::Model(network)};
  const Floats frame{0, 3, 0, 0};
  session.set_input(0, Tensor::dense(frame, {1, 4}));
  session.run();
  EXPECT_FLOAT_EQ(session.output().values()[1], snake(3));
  expect_error("name that plug-in", [&] { cntk::eval::Model(folder + "model"); });
}

TEST_F(Trainers, MistakesSayWhy) {
  const Variable x = input("x", {1});
  const Variable loss = squared_error(dense(x, 1), x);
  expect_error("adum: there is no such learner", [&] { Trainer(loss, "adum", {{"rate", 1}}); });
  expect_error("sgd: there is no setting 'momentum'", [&] { Trainer(loss, "sgd", {{"rate", 1}, {"momentum", 0.5}}); });
  expect_error("the rate can't be -1", [&] { Trainer(loss, "sgd", {{"rate", -1}}); });
  expect_error("'tpu' is not a device", [&] { Trainer(loss, "sgd", {{"rate", 1}}, {.device = "tpu"}); });
  expect_error("'x' is not a parameter", [&] { Trainer(loss, "sgd", {{"rate", 1}}, {.parameters = {x}}); });
  expect_error("absent.ctf", [&] { Reader::ctf(folder + "absent.ctf", {x}); });
  expect_error("bad.ctf:2", [&] { Reader::ctf(file("bad.ctf", "|x 1\n|x one\n"), {x}).next(5); });
}

}  // namespace
}  // namespace train_test
