// Trains a tagger with CNTK's own classes, saves it, and tags a sentence. samples/dotnet is the same program in C#.
#include <cstdio>

#include "CNTKLibrary.h"

using namespace CNTK;  // NOLINT(google-build-using-namespace): as CNTK's programs do

namespace {

constexpr size_t kVocabulary = 17;
constexpr size_t kTags = 4;
constexpr size_t kHidden = 24;

FunctionPtr project(const Variable& x, size_t outputs, unsigned long seed) {
  const ParameterInitializer initializer = GlorotUniformInitializer(1, 1, 0, seed);
  return Times(Parameter({outputs, NDShape::InferredDimension}, DataType::Float, initializer), x);
}

void train(const std::wstring& data, const std::wstring& path, const DeviceDescriptor& device) {
  const Variable words = InputVariable({kVocabulary}, /*isSparse=*/true, DataType::Float, L"words");
  const Variable tags = InputVariable({kTags}, /*isSparse=*/true, DataType::Float, L"tags");
  const Variable previous = PlaceholderVariable({kHidden}, words.DynamicAxes());
  const FunctionPtr state = Tanh(project(words, kHidden, 1) + project(previous, kHidden, 2));
  state->ReplacePlaceholder(PastValue(state));
  const FunctionPtr scores = Plus(project(state, kTags, 3), Parameter({kTags}, 0.0F), L"scores");

  const LearnerPtr learner =
      AdamLearner(scores->Parameters(), TrainingParameterPerSampleSchedule(0.02), 0.9, true, 0.999);
  const TrainerPtr trainer = CreateTrainer(scores, CrossEntropyWithSoftmax(scores, tags), {learner});
  const MinibatchSourcePtr source =
      TextFormatMinibatchSource(data + L"/requests.train.ctf", {{L"words", kVocabulary, true}, {L"tags", kTags, true}});
  for (int step = 1; step <= 100; ++step) {
    auto minibatch = source->GetNextMinibatch(64, device);
    trainer->TrainMinibatch(
        {{words, minibatch[source->StreamInfo(words)]}, {tags, minibatch[source->StreamInfo(tags)]}}, device);
    if (step % 20 == 0) std::printf("step %d: loss %.6f\n", step, trainer->PreviousMinibatchLossAverage());
  }
  scores->Save(path);
}

void tag(const std::wstring& path, const std::vector<size_t>& sentence, const DeviceDescriptor& device) {
  const FunctionPtr best = Hardmax(Function::Load(path, device));
  std::unordered_map<Variable, ValuePtr> outputs{{best, nullptr}};
  best->Evaluate({{best->Arguments()[0], Value::CreateSequence<float>(kVocabulary, sentence, device)}}, outputs,
                 device);
  std::vector<std::vector<size_t>> found;
  outputs[best]->CopyVariableValueTo(best, found);
  std::printf("tags:");
  for (const size_t index : found[0]) std::printf(" %zu", index);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s DATA_FOLDER MODEL\n", argv[0]);
    return 2;
  }
  try {
    const auto wide = [](const std::string& ascii) { return std::wstring(ascii.begin(), ascii.end()); };
    train(wide(argv[1]), wide(argv[2]), DeviceDescriptor::CPUDevice());
    tag(wide(argv[2]), {0, 2, 9, 3, 8}, DeviceDescriptor::CPUDevice());  // "fly from oslo to lima"
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
