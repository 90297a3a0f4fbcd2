// CNTK's two C++ interfaces.
#include <fstream>

#include "base/process.h"
#include "brainscript/build.h"
#include "cntk/compat/CNTKLibrary.h"
#include "cntk/compat/Eval.h"
#include "sgd/models.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

namespace v1 = Microsoft::MSR::CNTK;
namespace v2 = ::CNTK;
using Batch = std::vector<Floats>;
using Indices = std::vector<size_t>;

const v2::DeviceDescriptor cpu = v2::DeviceDescriptor::CPUDevice();

v2::FunctionPtr load(const std::string& name) { return v2::Function::Load(compat::widen(fixture(name)), cpu); }

Batch evaluate(const v2::FunctionPtr& function, const v2::ValuePtr& input) {
  std::unordered_map<v2::Variable, v2::ValuePtr> outputs{{function, nullptr}};
  function->Evaluate({{function->Arguments()[0], input}}, outputs, cpu);
  Batch results;
  outputs[function]->CopyVariableValueTo(function, results);
  return results;
}

Floats one_hot(const Indices& words) {
  Floats frames(words.size() * 40);
  for (size_t i = 0; i < words.size(); ++i) frames[i * 40 + words[i]] = 1;
  return frames;
}

Floats tags_by_our_interface(const std::string& name, const Indices& words) {
  eval::Session session{eval::Model(fixture(name))};
  const Floats frames = one_hot(words);
  session.set_input(0, eval::Tensor::dense(frames, {std::ssize(words), 40}, Ints{0, std::ssize(words)}));
  session.run();
  return output_of(session);
}

testing::AssertionResult are_close(const Floats& found, const Floats& expected) {
  const auto tensor = [](const Floats& values) {
    return Tensor::copy_of(values.data(), DType::f32, {std::ssize(values)}, DType::f32);
  };
  return is_close(tensor(found), tensor(expected), 1e-6);
}

TEST(CntkLibrary, EveryFormOfValueGivesTheSameTags) {
  const v2::FunctionPtr tagger = load("tagger");
  const Indices words{7, 0, 39};
  const Floats expected = tags_by_our_interface("tagger", words);
  const std::array starts{0, 1, 2, 3};
  const std::array indices{7, 0, 39};
  const Floats ones{1, 1, 1};
  Floats frames = one_hot(words);
  for (const v2::ValuePtr& value : {
           v2::Value::CreateSequence<float>(40, words, cpu),
           v2::Value::CreateSequence(tagger->Arguments()[0].Shape(), frames, cpu),
           v2::Value::CreateSequence<float>(40, 3, starts.data(), indices.data(), ones.data(), 3, cpu),
           v2::Value::CreateBatchOfSequences<double>(40, {words, {5}}, cpu),
           v2::Value::CreateBatchOfSequences<float>(v2::NDShape{40}, {frames, one_hot({5})}, {true, true}, cpu),
           v2::MakeSharedObject<v2::Value>(v2::MakeSharedObject<v2::NDArrayView>(v2::NDShape{40, 3, 1}, frames)),
       }) {
    EXPECT_TRUE(are_close(evaluate(tagger, value)[0], expected));
  }
  EXPECT_TRUE(are_close(evaluate(tagger, v2::Value::CreateBatch<float>(40, words, cpu)).at(2),
                        tags_by_our_interface("tagger", {39})));
}

TEST(CntkLibrary, StartFlagsCarryStateAndClonesHaveTheirOwn) {
  const v2::FunctionPtr sum = load("running-sum");
  const auto pieces = [](const std::vector<bool>& starts) {
    return v2::Value::Create<float>({2}, Batch{{1, 2}, {1, 1, 1, 1}}, starts, cpu);
  };
  EXPECT_EQ(evaluate(sum, pieces({true, true})), (Batch{{1, 2}, {1, 1, 2, 2}}));
  EXPECT_TRUE(fails_with("is said to go on", [&] { evaluate(sum->Clone(), pieces({false, false})); }));
  EXPECT_EQ(evaluate(sum, pieces({true, false})), (Batch{{1, 2}, {3, 3, 4, 4}}));
}

TEST(CntkLibrary, ResultsArePaddedOnRequestOrGoIntoTheCallersArray) {
  const v2::FunctionPtr sum = load("running-sum");
  const v2::Variable x = sum->Arguments()[0];
  std::unordered_map<v2::Variable, v2::ValuePtr> outputs{{sum, nullptr}};
  sum->Evaluate({{x, v2::Value::Create<float>({2}, Batch{{1, 2}, {1, 1, 1, 1}}, cpu)}}, outputs, cpu);
  const v2::NDArrayViewPtr padded = outputs[sum]->Data();
  EXPECT_EQ(padded->Shape(), (v2::NDShape{2, 2, 2}));
  EXPECT_EQ(Floats(padded->DataBuffer<float>(), padded->DataBuffer<float>() + 8), (Floats{1, 2, 0, 0, 1, 1, 2, 2}));

  const v2::ValuePtr input = v2::Value::CreateSequence({2}, Floats{0, 1, 1, -1}, cpu);
  sum->Evaluate({{x, input}}, outputs, cpu);
  std::vector<Indices> hot;
  outputs[sum]->CopyVariableValueTo(sum, hot);
  EXPECT_EQ(hot, std::vector<Indices>(1, {1, 0}));

  Floats buffer(4);
  outputs[sum] = v2::MakeSharedObject<v2::Value>(v2::MakeSharedObject<v2::NDArrayView>(v2::NDShape{2, 2, 1}, buffer));
  sum->Evaluate({{x, input}}, outputs, cpu);
  EXPECT_EQ(buffer, (Floats{0, 1, 1, 0}));
}

TEST(CntkLibrary, NodesAreFoundAndCombined) {
  std::ifstream file(CNTK_FIXTURES "/with-loss.cntk", std::ios::binary);
  const v2::FunctionPtr whole = v2::Function::Load(file, cpu);
  EXPECT_EQ(whole->Arguments().size(), 2);
  EXPECT_EQ(whole->FindByName(L"missing"), nullptr);
  const v2::FunctionPtr scores = v2::AsComposite(whole->FindByName(L"z"));
  ASSERT_EQ(scores->Arguments().size(), 1);
  EXPECT_EQ(scores->Output().Owner()->Name(), L"z");

  const v2::Variable x = scores->Arguments()[0];
  const v2::ValuePtr input = v2::Value::CreateBatch(x.Shape(), ramp(2 * x.Shape().TotalSize()), cpu);
  const v2::FunctionPtr both = v2::Combine({scores, x});
  std::unordered_map<v2::Variable, v2::ValuePtr> outputs{{both->Outputs()[0], nullptr}, {both->Outputs()[1], nullptr}};
  both->Evaluate({{x, input}}, outputs, cpu);
  Batch found;
  outputs[scores]->CopyVariableValueTo(scores, found);
  EXPECT_EQ(found, evaluate(scores, input));
  outputs[x]->CopyVariableValueTo(x, found);
  EXPECT_EQ(found.at(0), ramp(x.Shape().TotalSize()));

  EXPECT_TRUE(fails_with("has 2 outputs", [&] { both->Output(); }));
  EXPECT_TRUE(fails_with("there is no value for the input", [&] { both->Evaluate({}, outputs, cpu); }));
}

TEST(CntkLibrary, WideNamesAreUtf8) {
  EXPECT_EQ(compat::narrow(L"aé€😀"), "aé€😀");
  EXPECT_EQ(compat::widen("aé€😀"), L"aé€😀");
}

TEST(CntkEval, CallsAreOneSequenceUntilTheStateIsReset) {
  v1::IEvaluateModel<double>* model = nullptr;
  v1::GetEvalD(&model);
  model->Init("numCPUThreads=1");
  model->CreateNetwork("deviceId = -1;traceLevel=0 # why\r\nMODELPATH=\"" + fixture("running-sum") + "\"");
  std::map<std::wstring, size_t> sizes;
  model->GetNodeDimensions(sizes, v1::nodeInput);
  model->GetNodeDimensions(sizes, v1::nodeOutput);
  EXPECT_EQ(sizes, (std::map<std::wstring, size_t>{{L"x", 2}, {L"y", 2}}));

  std::vector<double> frames{1, 2};
  std::vector<double> sums;
  std::map<std::wstring, std::vector<double>*> inputs{{L"x", &frames}};
  std::map<std::wstring, std::vector<double>*> outputs{{L"y", &sums}};
  model->Evaluate(inputs, outputs);
  model->Evaluate(inputs, outputs);
  EXPECT_EQ(sums, (std::vector<double>{2, 4}));
  model->ResetState();
  model->Evaluate(inputs, outputs);
  EXPECT_EQ(sums, frames);

  EXPECT_TRUE(fails_with("deviceId can't be 'tpu'", [&] { model->CreateNetwork("deviceId=tpu"); }));
  EXPECT_TRUE(fails_with("NDLNetworkBuilder is not supported", [&] { model->CreateNetwork("NDLNetworkBuilder=[]"); }));
  model->Destroy();
}

TEST(CntkEval, TheExtendedEvaluatorTakesSparseDataAndBorrowedBuffers) {
  v1::IEvaluateModelExtended<float>* model = nullptr;
  v1::GetEvalExtendedF(&model);
  model->CreateNetwork("deviceId=cpu modelPath='" + fixture("tagger") + "'");
  v1::Values<float> inputs{{{1, 1, 1}, {7, 0, 39}, {0, 1, 2, 3}}};
  v1::Values<float> outputs = model->GetOutputSchema().CreateBuffers<float>({3});
  EXPECT_TRUE(fails_with("StartForwardEvaluation", [&] { model->ForwardPass(inputs, outputs); }));
  model->StartForwardEvaluation({model->GetOutputSchema()[0].m_name});
  EXPECT_EQ(model->GetInputSchema().at(0).m_storageType, v1::VariableLayout::Sparse);
  model->ForwardPass(inputs, outputs);
  EXPECT_TRUE(are_close(outputs[0].m_buffer, tags_by_our_interface("tagger", {7, 0, 39})));

  v1::ValueRefs<float> borrowed(1);
  borrowed[0].m_buffer.InitFrom(inputs[0].m_buffer);
  borrowed[0].m_indices.InitFrom(inputs[0].m_indices);
  borrowed[0].m_colIndices.InitFrom(inputs[0].m_colIndices);
  Floats scores(9);
  v1::ValueRefs<float> into(1);
  into[0].m_buffer.InitFrom(scores.data(), 8, 0);
  EXPECT_TRUE(fails_with("room for 8 values, but needs 9", [&] { model->ForwardPass(borrowed, into); }));
  into[0].m_buffer.InitFrom(scores);
  model->ForwardPass(borrowed, into, true);
  EXPECT_EQ(scores, outputs[0].m_buffer);
  model->Destroy();
}

TEST(CntkEval, InputsAreInAlphabeticalOrderAsInAV1File) {
  const Config script = Config::from_text(
      "BrainScriptNetworkBuilder = { c = Input {1} ; a = Input {1} ; B = Input {1} ; outputNodes = (c + a + B) }");
  const std::string path = testing::TempDir() + "inputs" + std::to_string(process_id());
  sgd::save_network(build_network(script, {}).network, path);
  v1::IEvaluateModelExtended<float>* model = nullptr;
  v1::GetEvalExtendedF(&model);
  model->CreateNetwork("modelPath=\"" + path + "\"");
  std::remove(path.c_str());
  std::wstring names;
  for (const v1::VariableLayout& input : model->GetInputSchema()) names += input.m_name;
  EXPECT_EQ(names, L"aBc");
  model->Destroy();
}

}  // namespace
}  // namespace cntk::test
