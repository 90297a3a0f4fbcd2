// Trains a convolutional network from a reader, tests it, and saves it: sample-train samples/configs/data MODEL
// [cpu|gpu]
#include <cntk/train.hpp>
#include <cstdio>

namespace {

using namespace cntk::train;  // NOLINT(google-build-using-namespace): a network reads best without prefixes

void train(const std::string& data, const std::string& model_path, const std::string& device) {
  const Variable image = input("image", {1, 10, 10});
  const Variable kind = input("kind", {3}, {{"sparse", true}});
  Variable x = relu(batch_normalization(convolution(image, 16, {3, 3}, {{"pad", true}, {"bias", false}})));
  x = relu(convolution(max_pooling(x, {2, 2}), 16, {3, 3}, {{"pad", true}}));
  const Variable scores = dense(dropout(max_pooling(x, {5, 5}), 0.1), 3, {{"name", "scores"}});

  Trainer trainer(cross_entropy_with_softmax(scores, kind), "adam", {{"rate", 0.01}},
                  {.metric = classification_error(scores, kind), .device = device});
  Reader reader = Reader::ctf(data + "/drawings.train.ctf", {image, kind}, 15);
  for (int step = 1; const std::optional<Minibatch> minibatch = reader.next(20); ++step) {
    trainer.train(*minibatch);
    if (step % 45 == 0) std::printf("step %d: loss %.3f\n", step, trainer.progress().loss);
  }
  if (const auto all = Reader::ctf(data + "/drawings.test.ctf", {image, kind}).next(1000))
    std::printf("test errors: %.0f%%\n", 100 * trainer.test(*all).metric);
  scores.save(model_path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fprintf(stderr, "usage: %s DATA_FOLDER MODEL [DEVICE]\n", argv[0]);
    return 2;
  }
  try {
    train(argv[1], argv[2], argc > 3 ? argv[3] : "cpu");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
