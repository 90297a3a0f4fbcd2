// Through the public headers only.
#include <cntk/eval.hpp>

#include "base/file.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

TEST(Interface, DescribesPorts) {
  const eval::Model model(fixture("tagger"));
  const cntk_port words = model.inputs().at(0);
  EXPECT_STREQ(words.name, "words");
  EXPECT_EQ(Ints(words.shape, words.shape + words.rank), (Ints{-1, 40}));
  EXPECT_EQ(words.layout, CNTK_LAYOUT_SEQUENCE);
  EXPECT_EQ(words.sparse, 1);
  EXPECT_EQ(model.find_input(words.uid), 0);
  EXPECT_STREQ(model.outputs().at(0).name, "y");
  EXPECT_EQ(model.batching(), CNTK_BATCHING_ANY);
  EXPECT_EQ(eval::Model(fixture("attention")).batching(), CNTK_BATCHING_EQUAL_LENGTHS);
  EXPECT_EQ(eval::Model(fixture("ctc"), {.outputs = {"y"}}).batching(), CNTK_BATCHING_SINGLE);
}

TEST(Interface, ASessionOutlivesItsModelAndTheModelItsBytes) {
  eval::Session session = [] {
    const MappedFile file(fixture("image-network"));
    return eval::Session(eval::Model::from_memory(std::as_bytes(std::span(file.bytes()))));
  }();
  eval::Session from_path{eval::Model(fixture("image-network"))};
  EXPECT_EQ(run_images(session, 2), run_images(from_path, 2));
}

TEST(Interface, EitherFormAndAnyTypeFeedsAnInput) {
  eval::Session session{eval::Model(fixture("tagger"))};
  const Ints sequences{0, 2, 3};
  const Ints columns{7, 0, 39};
  const Ints rows{0, 1, 2, 3};
  const Floats ones{1, 1, 1};
  session.set_input(0, eval::Tensor::sparse(ones, columns, rows, 40, sequences));
  session.run();
  const Floats from_sparse = output_of(session);
  EXPECT_TRUE(std::ranges::equal(session.output().sequence_starts, sequences));

  std::vector<uint8_t> one_hot(120);
  for (int row = 0; row < 3; ++row) one_hot[row * 40 + columns[row]] = 1;
  session.set_input(0, eval::Tensor::dense(one_hot, {3, 40}, sequences));
  session.run();
  EXPECT_EQ(output_of(session), from_sparse);
}

TEST(Interface, AnEmptyBatchGivesEmptyOutputs) {
  eval::Session session{eval::Model(fixture("tagger"))};
  session.set_input(0, eval::Tensor::dense(Floats{}, {0, 40}));
  session.run();
  EXPECT_EQ(session.output().shape, (Ints{0, 3}));
}

TEST(Interface, WrongCallsAreErrorsThatSayWhy) {
  eval::Session session{eval::Model(fixture("tagger"))};
  const Floats one{1};
  const Floats row(40);
  EXPECT_TRUE(fails_with("'words' has not been set", [&] { session.run(); }));
  EXPECT_TRUE(fails_with("has not run", [&] { session.output(); }));
  EXPECT_TRUE(fails_with("there is no input 1", [&] { session.set_input(1, eval::Tensor::dense(one, {1})); }));
  EXPECT_TRUE(fails_with("found [1, 1]", [&] { session.set_input(0, eval::Tensor::dense(one, {1, 1})); }));
  EXPECT_TRUE(fails_with("sparse index 40",
                         [&] { session.set_input(0, eval::Tensor::sparse(one, Ints{40}, Ints{0, 1}, 40)); }));
  EXPECT_TRUE(fails_with("have 2 frames, but the data has 1",
                         [&] { session.set_input(0, eval::Tensor::dense(row, {1, 40}, Ints{0, 2})); }));
  EXPECT_TRUE(
      fails_with("never fall", [&] { session.set_input(0, eval::Tensor::dense(row, {1, 40}, Ints{0, 2, 1})); }));
  EXPECT_TRUE(fails_with("'tpu' is not a device", [] { eval::Model(fixture("tagger"), {.device = "tpu"}); }));
  EXPECT_EQ(cntk_session_run(nullptr), CNTK_STATUS_INVALID);
}

TEST(Interface, StructuresOfOtherReleasesAreUnderstood) {
  struct {
    cntk_model_options known;
    int64_t added;
  } later{{.struct_size = sizeof later}, 0};
  const cntk_model_options earlier{.struct_size = offsetof(cntk_model_options, device), .device = "never read"};
  for (const cntk_model_options* options : {&std::as_const(later.known), &earlier}) {
    cntk_model* model = nullptr;
    EXPECT_EQ(cntk_model_load(fixture("tagger").c_str(), options, &model), CNTK_STATUS_OK);
    cntk_model_free(model);
  }
  later.added = 1;
  cntk_model* model = nullptr;
  EXPECT_EQ(cntk_model_load(fixture("tagger").c_str(), &later.known, &model), CNTK_STATUS_UNSUPPORTED);
}

TEST(Interface, AGpuThatCannotBeUsedIsAnError) {
  const cntk_model_options options{.struct_size = sizeof options, .device = "gpu:99"};
  cntk_model* model = nullptr;
  EXPECT_EQ(cntk_model_load(fixture("tagger").c_str(), &options, &model), CNTK_STATUS_DEVICE);
  EXPECT_EQ(model, nullptr);
}

TEST(Interface, EveryTruncationOfAModelIsAnError) {
  for (const char* name : {"image-network", "v1-image-network"}) {
    const MappedFile file(fixture(name));
    for (size_t size = 0; size < file.bytes().size() - 64; size += 7) {
      ASSERT_THROW(eval::Model::from_memory(std::as_bytes(std::span(file.bytes()).first(size))), eval::Error)
          << name << " at " << size;
    }
  }
}

}  // namespace
}  // namespace cntk::test
