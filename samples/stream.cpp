// Tags a sentence a word at a time, carrying the model's state: sample-stream samples/tagger/tagger.model [cpu|gpu]
#include <algorithm>
#include <cntk/eval.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: " << argv[0] << " MODEL [DEVICE]\n";
    return 2;
  }
  const cntk::eval::Model model(argv[1], {.device = argc > 2 ? argv[2] : "cpu", .streaming = true});
  cntk::eval::Session session(model, {.threads = 1});
  cntk::eval::State state(model);
  const int64_t vocabulary = model.inputs()[0].shape[1];

  // "fly from oslo to lima"
  for (const int word : {0, 2, 6, 3, 5}) {
    std::vector<float> one_hot(vocabulary);
    one_hot.at(word) = 1;
    session.set_input(0, cntk::eval::Tensor::dense(one_hot, {1, vocabulary}));
    session.run(state);
    const std::span<const float> scores = session.output().values();
    std::cout << "word " << word << ": tag " << std::ranges::max_element(scores) - scores.begin() << "\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
