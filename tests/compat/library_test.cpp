// Building, differentiating and training with CNTKLibrary.h.
#include <fstream>

#include "base/process.h"
#include "cntk/compat/CNTKLibrary.h"
#include "support/checks.h"

namespace CNTK {
namespace {

using cntk::test::fails_with;
using Floats = std::vector<float>;
using Values = std::unordered_map<Variable, ValuePtr>;

const DeviceDescriptor cpu = DeviceDescriptor::CPUDevice();

Variable batch_input(const NDShape& shape) {
  return InputVariable(shape, DataType::Float, true, L"x", {Axis::DefaultBatchAxis()});
}

Floats numbers(const NDArrayViewPtr& array) {
  return {array->DataBuffer<float>(), array->DataBuffer<float>() + array->Shape().TotalSize()};
}

/// Its one argument is given one sequence.
Floats evaluate(const FunctionPtr& function, const Floats& frames) {
  const Variable x = function->Arguments().at(0);
  Values outputs{{function->Outputs()[0], nullptr}};
  function->Evaluate({{x, Value::CreateSequence(x.Shape(), frames, cpu)}}, outputs, cpu);
  return numbers(outputs.begin()->second->Data());
}

std::wstring scratch(const std::string& name) {
  return detail::widen(testing::TempDir() + name + std::to_string(cntk::process_id()));
}

/// x times a factor, which is its attribute.
class Scale final : public Function {
 public:
  Scale(const Variable& x, const Dictionary& settings, const std::wstring& name) : Function({x}, settings, name) {}

  static FunctionPtr make(const std::vector<Variable>& inputs, const std::wstring& name, const Dictionary& settings) {
    return AsComposite(MakeSharedObject<Scale>(inputs[0], settings, name));
  }
  const std::wstring& OpName() const override {
    static const std::wstring name = L"Scale";
    return name;
  }

 private:
  ValuePtr scaled(const ValuePtr& x) const {
    const float factor = Attributes()[L"factor"].Value<float>();
    if (factor == 0) RuntimeError("the factor is %d", 0);
    ValuePtr result = x->DeepClone();
    auto* elements = result->Data()->WritableDataBuffer<float>();
    for (size_t i = 0; i < x->Shape().TotalSize(); ++i) elements[i] *= factor;
    return result;
  }
  void InferOutputs(std::vector<Variable>& outputs) override {
    outputs.push_back(OutputVariable(Inputs()[0].Shape(), DataType::Float, Inputs()[0].DynamicAxes()));
  }
  BackPropStatePtr Forward(const std::vector<ValuePtr>& inputs, ::CNTK::Values& outputs, const DeviceDescriptor& device,
                           const std::unordered_set<Variable>& /*retained*/) override {
    outputs[Output()] = scaled(inputs[0]);
    return MakeSharedObject<BackPropState>(shared_from_this(), device);
  }
  void Backward(const BackPropStatePtr& /*state*/, const ::CNTK::Values& roots, ::CNTK::Values& gradients) override {
    gradients[Inputs()[0]] = scaled(roots.at(Output()));
  }
};

FunctionPtr scale(const Variable& x, float factor) {
  Dictionary settings;
  settings[L"factor"] = factor;
  return Scale::make({x}, L"scale", settings);
}

class HalvingLearner final : public Learner {
 public:
  explicit HalvingLearner(const Parameter& parameter) : Learner({parameter}, 0.5) {}

  bool Update(Gradients& gradients, size_t /*samples*/, bool /*ends_sweep*/) override {
    *Parameters()[0].Value()->WritableDataBuffer<float>() -=
        static_cast<float>(LearningRate()) * gradients.at(Parameters()[0])->AsScalar<float>();
    return true;
  }
};

TEST(CntkLibrary, EveryFunctionOfTheSchemaExists) {
  std::ifstream schema(CNTK_FIXTURES "/../../schema/library.idl");
  int count = 0;
  for (std::string line; std::getline(schema, line);) {
    if (line.empty() || line[0] == '#') continue;
    line.erase(line.find('('));
    std::istringstream names(line.substr(line.find(' ') + 1));
    for (std::string name; std::getline(names, name, '|'); ++count) {
      // Without arguments it fails, and must do no more. A few take none, and change the process.
      if (name.starts_with("Internal::Force")) continue;
      cntk_object* result = nullptr;
      const cntk_datum none{};
      const cntk_status status = cntk_call(name.c_str(), &none, &result);
      EXPECT_TRUE(status != CNTK_STATUS_UNSUPPORTED) << cntk_train_last_error();
      cntk_object_free(result);
    }
  }
  EXPECT_GT(count, 200);
}

TEST(CntkLibrary, ShapesAndAxesAreColumnMajor) {
  const Variable x = batch_input({3, 2});
  const Floats sample{1, 2, 3, 4, 5, 6};
  EXPECT_EQ(evaluate(ReduceSum(x, Axis(0)), sample), (Floats{6, 15}));
  EXPECT_EQ(ReduceSum(x, {Axis(-1)}, false)->Output().Shape(), NDShape{3});
  EXPECT_EQ(evaluate(Transpose(x), sample), (Floats{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(evaluate(Slice(x, {Axis(0)}, {1}, {3}), sample), (Floats{2, 3, 5, 6}));
  EXPECT_EQ(evaluate(Pad(x, PaddingMode::CONSTANTPAD, {1, 0}, {0, 0}, 9), sample), (Floats{9, 1, 2, 3, 9, 4, 5, 6}));
  EXPECT_EQ(Splice({x, x}, Axis(1))->Output().Shape(), (NDShape{3, 4}));
  EXPECT_EQ(Flatten(x)->Output().Shape(), (NDShape{6, 1}));
  EXPECT_EQ(ExpandDims(x, Axis(1))->Output().Shape(), (NDShape{3, 1, 2}));
  EXPECT_EQ(evaluate(Times(Constant({1, 3}, 1.0F), x), sample), (Floats{6, 15}));

  const Parameter filters({3, 3, NDShape::InferredDimension, 5}, DataType::Float, GlorotUniformInitializer());
  const FunctionPtr pooled = Pooling(Convolution(filters, batch_input({8, 6, 2})), PoolingType::Max, {2, 2}, {2, 2});
  EXPECT_EQ(filters.Shape(), (NDShape{3, 3, 2, 5}));
  EXPECT_EQ(pooled->Output().Shape(), (NDShape{4, 3, 5}));
}

TEST(CntkLibrary, MarkedBeginningsSuitAModelThatLooksAhead) {
  const Variable x = InputVariable({1}, DataType::Float);
  const FunctionPtr last = Sequence::First(FutureValue(x, 2));
  Values outputs{{last, nullptr}};
  last->Evaluate({{x, Value::CreateSequence({1}, Floats{1, 2, 3}, true, cpu)}}, outputs, cpu);
  EXPECT_EQ(outputs[last]->AsScalar<float>(), 3);
  EXPECT_TRUE(fails_with("can't be fed in pieces", [&] {
    last->Evaluate({{x, Value::CreateSequence({1}, Floats{4}, false, cpu)}}, outputs, cpu);
  }));
}

TEST(CntkLibrary, BackwardAndGradientsAgree) {
  const Variable x = batch_input({2});
  const Parameter weights({2}, 3.0F);
  const FunctionPtr y = ElementTimes(Square(x), weights);
  const Values arguments{{x, Value::CreateBatch({2}, Floats{1, 2, 3, 4}, cpu)}};
  Values outputs{{y, nullptr}};
  Values gradients{{x, nullptr}, {weights, nullptr}};
  y->Backward(y->Forward(arguments, outputs, cpu, {y}), {{y, Value::CreateBatch({2}, Floats{1, 0, 1, 1}, cpu)}},
              gradients);
  EXPECT_EQ(numbers(outputs[y]->Data()), (Floats{3, 12, 27, 48}));
  EXPECT_EQ(numbers(gradients[x]->Data()), (Floats{6, 0, 18, 24}));
  EXPECT_EQ(numbers(gradients[weights]->Data()), (Floats{10, 16}));
  y->Gradients(arguments, gradients, cpu);
  EXPECT_EQ(numbers(gradients[weights]->Data()), (Floats{10, 20}));
}

TEST(CntkLibrary, AParametersBufferLastsAndWritesThrough) {
  const Parameter weights({2}, 1.0F);
  const FunctionPtr y = ElementTimes(batch_input({2}), weights);
  auto* buffer = y->Parameters()[0].Value()->WritableDataBuffer<float>();
  EXPECT_EQ(evaluate(y, {1, 2}), (Floats{1, 2}));
  buffer[1] = 5;
  EXPECT_EQ(evaluate(y, {1, 2}), (Floats{1, 10}));
  Parameter(weights).SetValue(MakeSharedObject<NDArrayView>(7.0F, NDShape{2}));
  EXPECT_EQ(buffer[0], 7);
}

TEST(CntkLibrary, AUserFunctionComputesIsClonedSavedAndFreed) {
  const Variable x = batch_input({2});
  FunctionPtr y = Square(scale(x, 3));
  EXPECT_EQ(evaluate(y, {1, 2}), (Floats{9, 36}));
  Values gradients{{x, nullptr}};
  y->Gradients({{x, Value::CreateBatch({2}, Floats{1, 2}, cpu)}}, gradients, cpu);
  EXPECT_EQ(numbers(gradients[x]->Data()), (Floats{18, 36}));
  EXPECT_TRUE(fails_with("the factor is 0", [&] { evaluate(scale(x, 0), {1, 2}); }));

  std::vector<unsigned char> bytes;
  y->Save(bytes);
  const auto load = [&] { return Function::Load(reinterpret_cast<const char*>(bytes.data()), bytes.size()); };
  Function::RegisterUDFDeserializeCallback(L"Scale", Scale::make);
  EXPECT_EQ(evaluate(load(), {1, 2}), (Floats{9, 36}));
  EXPECT_EQ(evaluate(y->Clone(), {1, 2}), (Floats{9, 36}));

  Dictionary settings;
  settings[L"factor"] = 2.0F;
  FunctionPtr own = MakeSharedObject<Scale>(x, settings, L"");
  const std::weak_ptr<Function> watched = own;
  y = Negate(std::exchange(own, nullptr));
  EXPECT_EQ(evaluate(y, {1, 2}), (Floats{-2, -4}));
  y = nullptr;
  EXPECT_TRUE(watched.expired());
}

TEST(CntkLibrary, BuiltInUniversalAndUsersLearnersTakeTheSameSteps) {
  const std::vector<std::function<LearnerPtr(const Parameter&)>> makers{
      [](const Parameter& w) { return SGDLearner({w}, TrainingParameterPerSampleSchedule(0.5)); },
      [](const Parameter& w) { return MakeSharedObject<HalvingLearner>(w); },
      [](const Parameter& w) {
        return UniversalLearner({w}, [](const Parameter& p, const Variable& g) {
          return Assign(p, p - ElementTimes(Constant::Scalar(0.5F), g));
        });
      }};
  for (const auto& make : makers) {
    const Variable x = batch_input({1});
    const Parameter weight({1}, 4.0F);
    const FunctionPtr loss = Square(ElementTimes(x, weight));
    const TrainerPtr trainer = CreateTrainer(loss, loss, {make(weight)});
    for (int step = 0; step < 2; ++step)
      trainer->TrainMinibatch({{x, Value::CreateBatch({1}, Floats{0.5F, 0.5F}, cpu)}}, cpu);
    EXPECT_EQ(weight.Value()->AsScalar<float>(), 1);
    EXPECT_EQ(trainer->PreviousMinibatchLossAverage(), 1);
    EXPECT_EQ(trainer->TotalNumberOfSamplesSeen(), 4);
  }
}

TEST(CntkLibrary, SchedulesBeginNowOrAtTheStart) {
  const Parameter weight({1}, 1.0F);
  const LearnerPtr learner = MomentumSGDLearner({weight}, 0.1, MomentumAsTimeConstantSchedule(10));
  std::unordered_map<Parameter, NDArrayViewPtr> gradients{{weight, MakeSharedObject<NDArrayView>(1.0F)}};
  learner->Update(gradients, 10, false);
  const Dictionary checkpoint = learner->CreateCheckpoint();
  const LearningRateSchedule rate(std::vector<double>{0.3, 0.2}, 10);
  learner->ResetLearningRate(rate);
  EXPECT_EQ(learner->LearningRate(), 0.3);
  learner->SetLearningRateSchedule(rate);
  EXPECT_EQ(learner->LearningRate(), 0.2);
  learner->RestoreFromCheckpoint(checkpoint);
  EXPECT_EQ(learner->LearningRate(), 0.1);
  EXPECT_DOUBLE_EQ(MomentumFromTimeConstant(10), std::exp(-0.1));
}

TEST(CntkLibrary, ATrainerHasAPrecision) {
  const Variable x = batch_input({1});
  const FunctionPtr loss = ElementTimes(Parameter({1}, 3.0F, cpu), x);
  const TrainerPtr trainer = CreateTrainer(loss, loss, {SGDLearner(loss->Parameters(), LearningRateSchedule(0.1))});
  const std::unordered_map<Variable, ValuePtr> data{{x, Value::CreateBatch({1}, std::vector{2.0F}, cpu)}};
  trainer->SetPrecision(L"fp16");
  EXPECT_THROW(trainer->TrainMinibatch(data, false, cpu), std::exception);
  trainer->SetPrecision(L"fp32");
  trainer->SetRecomputation(true);
  trainer->TrainMinibatch(data, false, cpu);
  EXPECT_EQ(trainer->PreviousMinibatchLossAverage(), 6);
}

TEST(CntkLibrary, AModelIsSavedAsAV2File) {
  const std::wstring path = scratch("model");
  Tanh(Plus(Parameter({2}, 3.0F, cpu), batch_input({2})))->Save(path);
  const Dictionary saved = Dictionary::Load(path);
  std::remove(detail::narrow(path).c_str());
  EXPECT_EQ(saved[L"type"].Value<std::wstring>(), L"CompositeFunction");
  EXPECT_EQ(saved[L"primitive_functions"].Value<std::vector<DictionaryValue>>().size(), 2);
}

TEST(CntkLibrary, ADictionaryKeepsItsTypesInAFile) {
  Dictionary inner;
  inner.Add(L"axis", Axis::DefaultBatchAxis(), L"shape", NDShape{2, 3}, L"array", NDArrayView(1.5F, {2}));
  Dictionary saved;
  saved.Add(L"größe", size_t{7}, L"rate", 0.5F, L"list", std::vector<DictionaryValue>{true, L"text", -1}, L"inner",
            inner);
  const std::wstring path = scratch("dictionary");
  saved.Save(path);
  const Dictionary loaded = Dictionary::Load(path);
  std::remove(detail::narrow(path).c_str());
  EXPECT_EQ(loaded[L"größe"].Value<size_t>(), 7);
  EXPECT_EQ(loaded[L"rate"].Value<float>(), 0.5F);
  EXPECT_EQ(loaded[L"list"].Value<std::vector<DictionaryValue>>().at(2).Value<int>(), -1);
  const auto& found = loaded[L"inner"].Value<Dictionary>();
  EXPECT_EQ(found[L"axis"].Value<Axis>(), Axis::DefaultBatchAxis());
  EXPECT_EQ(found[L"shape"].Value<NDShape>(), (NDShape{2, 3}));
  EXPECT_EQ(found[L"array"].Value<NDArrayView>().DataBuffer<float>()[1], 1.5F);
  EXPECT_TRUE(fails_with("another type", [&] { loaded[L"rate"].Value<double>(); }));
}

TEST(CntkLibrary, ASourceGoesOnFromItsCheckpoint) {
  const std::wstring path = scratch("numbers");
  std::ofstream(detail::narrow(path)) << "|a 1\n|a 2\n|a 3\n";
  const MinibatchSourcePtr source = CreateCompositeMinibatchSource({{CTFDeserializer(path, {{L"a", 1}})}, false});
  const auto next = [&] { return source->GetNextMinibatch(1).at(source->StreamInfo(L"a")).data->AsScalar<float>(); };
  EXPECT_EQ(next(), 1);
  const Dictionary checkpoint = source->GetCheckpointState();
  EXPECT_EQ(next(), 2);
  source->RestoreFromCheckpoint(checkpoint);
  EXPECT_EQ(next(), 2);
  std::remove(detail::narrow(path).c_str());
}

}  // namespace
}  // namespace CNTK
