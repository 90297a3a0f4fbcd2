#include <future>

#include "api/devices.h"
#include "ops/elementwise.h"
#include "support/cases.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

class Server : public testing::Test {
 protected:
  static void note(void* self, cntk_log_level level, const char* message) {
    static_cast<Server*>(self)->messages[level].emplace_back(message);
  }

  std::array<std::vector<std::string>, 2> messages;
  std::vector<std::string>& infos = messages[CNTK_LOG_INFO];
  eval::Model model{fixture("image-network"), {.log = note, .log_context = this}};
  eval::Session session{model};
};

TEST_F(Server, AnOutputGoesToTheCallersBufferUntilItIsTakenBack) {
  const Floats expected = run_images(session, 3);
  Floats buffer(expected.size());
  session.set_output(0, buffer);
  run_images(session, 3);
  EXPECT_EQ(buffer, expected);
  EXPECT_EQ(session.output().data, buffer.data());
  EXPECT_TRUE(fails_with("bytes, but its buffer has", [&] { run_images(session, 4); }));

  std::ranges::fill(buffer, 0);
  session.set_output(0, std::span<float>());
  EXPECT_EQ(run_images(session, 3), expected);
  EXPECT_EQ(buffer, Floats(buffer.size()));
}

TEST_F(Server, ACpuModelRefusesGpuBuffersAndRunsWhatIsEnqueued) {
  const Floats expected = run_images(session, 1);
  Floats pixels = ramp(144);
  eval::Tensor input = eval::Tensor::dense(pixels, {1, 3, 8, 6});
  session.set_input(0, input);
  session.enqueue(nullptr);
  session.wait();
  EXPECT_EQ(output_of(session), expected);

  input.memory = CNTK_MEMORY_GPU;
  EXPECT_TRUE(fails_with("the model runs on cpu", [&] { session.set_input(0, input); }));
  EXPECT_TRUE(fails_with("the model runs on cpu", [&] { session.set_output(0, pixels, CNTK_MEMORY_GPU); }));
}

TEST_F(Server, PreparedSizesNeedNoMorePreparing) {
  infos.clear();
  session.prepare({{.shape = {5, 3, 8, 6}}});
  EXPECT_EQ(infos.size(), 1);
  EXPECT_TRUE(fails_with("has not been set", [&] { session.run(); }));
  run_images(session, 5);
  EXPECT_EQ(infos.size(), 1);
  run_images(session, 6);
  ASSERT_EQ(infos.size(), 2);
  EXPECT_TRUE(infos[1].starts_with("prepared for new sizes"));
}

TEST_F(Server, ASparseInputIsPreparedForOneEntryInEachRow) {
  eval::Session tagger(eval::Model(fixture("tagger"), {.log = note, .log_context = this}));
  tagger.prepare({{.shape = {3, 40}, .sequence_starts = Ints{0, 1, 3}}});
  infos.clear();
  const Floats ones{1, 1, 1};
  const Ints words{7, 0, 39};
  const Ints rows{0, 1, 2, 3};
  tagger.set_input(0, eval::Tensor::sparse(ones, words, rows, 40, Ints{0, 2, 3}));
  tagger.run();
  EXPECT_TRUE(infos.empty());
}

TEST_F(Server, TheLogWarnsOfAPrecisionThatIsNotUsed) {
  EXPECT_TRUE(messages[CNTK_LOG_WARNING].empty());
  const eval::Model half(fixture("tagger"), {.precision = CNTK_TYPE_FLOAT16, .log = note, .log_context = this});
  EXPECT_TRUE(messages[CNTK_LOG_WARNING].at(0).ends_with("has no float16, so products are computed in float32"));
}

TEST_F(Server, AnotherThreadCancelsRunsUntilTheyAreResumed) {
  const Floats expected = run_images(session, 2);
  const Floats pixels = ramp(int64_t{500} * 144);
  session.set_input(0, eval::Tensor::dense(pixels, {500, 3, 8, 6}));
  std::future<cntk_status> busy = std::async(std::launch::async, [&] {
    cntk_status status = CNTK_STATUS_OK;
    while (status == CNTK_STATUS_OK) status = cntk_session_run(session.get());
    return status;
  });
  EXPECT_EQ(busy.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  session.cancel();
  EXPECT_EQ(busy.get(), CNTK_STATUS_CANCELLED);
  EXPECT_TRUE(fails_with("there are no outputs", [&] { session.output(); }));
  session.resume();
  EXPECT_EQ(run_images(session, 2), expected);
}

TEST(Boundary, NoExceptionCrossesIt) {
  const cntk_model_options options{.struct_size = sizeof options,
                                   .log = [](void*, cntk_log_level, const char*) { throw 1; }};
  cntk_model* model = nullptr;
  EXPECT_EQ(cntk_model_load(fixture("tagger").c_str(), &options, &model), CNTK_STATUS_INTERNAL);
  EXPECT_EQ(model, nullptr);
}

TEST(Networks, ShowTheirNodesAndMakeModelsOfAny) {
  const eval::Network network(fixture("tagger"));
  const std::vector<cntk_node> nodes = network.nodes();
  const size_t words = network.find_node("words");
  EXPECT_STREQ(nodes.at(words).operation, "Input");
  EXPECT_EQ(network.describe(words).sparse, 1);
  const size_t result = cntk_network_output(network.get(), 0);
  EXPECT_STREQ(nodes.at(result).name, "y");
  EXPECT_EQ(network.describe(result).shape[1], 3);
  EXPECT_EQ(cntk_network_root(network.get(), 1), CNTK_NO_NODE);
  const char* inner = nodes[nodes[result].inputs[0]].uid;
  EXPECT_STREQ(eval::Model(network, {.outputs = {inner}}).outputs().at(0).uid, inner);
  EXPECT_TRUE(fails_with("the nearest names are 'words'", [&] { network.find_node("word"); }));
}

TEST(Networks, ModelsWithTheSameOptionsAreOne) {
  const eval::Network network(fixture("running-sum"));
  const eval::Model first(network, {.streaming = true});
  eval::State state(first);
  const Floats frame{1, 2};
  // A state suits only its own model.
  const auto run_on = [&](const eval::Model& model) {
    eval::Session session(model);
    session.set_input(0, eval::Tensor::dense(frame, {1, 2}));
    session.run(state);
  };
  EXPECT_NO_THROW(run_on(eval::Model(network, {.streaming = true})));
  EXPECT_TRUE(
      fails_with("another model", [&] { run_on(eval::Model(network, {.outputs = {"y"}, .streaming = true})); }));
}

TEST(Buffers, EveryKernelKeepsWithinAnUnalignedOne) {
  constexpr int64_t kMargin = 65;
  constexpr float kUntouched = -77;
  for (const Case& entry : all_cases()) {
    const ModelGraph model = entry.model();
    const Feeds feeds(model, {3, 1, 9, 2}, 7);
    Session session(std::make_shared<const Model>(model, open_device("cpu"), DType::f32), 0, false);
    const std::vector<Tensor> expected = run(session, feeds);
    std::vector<Floats> buffers;
    for (const Tensor& result : expected) {
      float* first = buffers.emplace_back(result.size() + 2 * kMargin, kUntouched).data() + kMargin;
      if (result.dtype() == DType::f32) session.set_output(buffers.size() - 1, {first, result.bytes()});
    }
    const std::vector<Tensor> found = run(session, feeds);
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_TRUE(is_close(found[i], expected[i], 0)) << entry.name;
      buffers[i].erase(buffers[i].begin() + kMargin, buffers[i].end() - kMargin);
      EXPECT_EQ(buffers[i], Floats(2 * kMargin, kUntouched)) << entry.name;
    }
  }
}

TEST(Buffers, AKernelWritesStraightIntoOneThatFits) {
  Builder b;
  const ModelGraph model = b.finish({b.batch({4}) * 2});
  const std::unique_ptr<Device> device = open_device("cpu");
  const std::unique_ptr<Stream> stream = device->open_stream(1);
  const Program program(model.graph, *device);
  Executor executor(program, *stream);
  Feeds feeds(model, {1, 1});
  for (size_t i = 0; i < feeds.tensors.size(); ++i) executor.set_input(i, feeds.tensors[i].data());
  Floats buffer(8);
  for (const size_t room : {8, 7}) {
    executor.set_output(0, std::as_writable_bytes(std::span(buffer).first(room)));
    executor.run(feeds.sizes);
    EXPECT_EQ(executor.output(0) == buffer.data(), room == 8);
  }
}

}  // namespace
}  // namespace cntk::test
