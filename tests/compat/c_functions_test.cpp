#include "cntk/compat/CNTKLibraryC.h"
#include "support/checks.h"
#include "support/fixtures.h"

namespace cntk::test {
namespace {

using Sizes32 = std::vector<uint32_t>;

Sizes32 sizes_of(const CNTK_Shape& shape) { return {shape.value, shape.value + shape.size}; }

/// A model with one input and one output.
class OldModel {
 public:
  explicit OldModel(const std::string& name) {
    EXPECT_EQ(CNTK_LoadModel(fixture(name).c_str(), nullptr, &handle).value, CNTK_SUCCESS);
    describe();
  }
  OldModel(const OldModel& original) {
    EXPECT_EQ(CNTK_CloneModel(original.handle, CNTK_ModelParameterShare, false, &handle).value, CNTK_SUCCESS);
    describe();
  }
  ~OldModel() {
    for (CNTK_Variable* variable : {input, output}) {
      CNTK_CleanVariable(variable);
      CNTK_ReleaseArray(variable);
    }
    CNTK_ReleaseModel(handle);
  }

  CNTK_StatusCode evaluate(Floats data, Sizes32 shape, bool reset, CNTK_Value** result) const {
    const CNTK_Value value{{shape.data(), static_cast<uint32_t>(shape.size())}, data.data()};
    return CNTK_EvaluateSequence(handle, input, &value, &reset, 1, output, 1, result);
  }
  std::pair<Sizes32, Floats> run(const Floats& data, const Sizes32& shape, bool reset = true) const {
    CNTK_Value* result = nullptr;
    const CNTK_StatusCode status = evaluate(data, shape, reset, &result);
    if (status.value != CNTK_SUCCESS) throw std::runtime_error(status.description);
    const Sizes32 sizes = sizes_of(result->shape);
    const Floats values(result->data, result->data + element_count(Ints(sizes.begin(), sizes.end())));
    CNTK_CleanValue(result);
    CNTK_ReleaseArray(result);
    return {sizes, values};
  }

  CNTK_ModelHandle handle = nullptr;
  CNTK_Variable* input = nullptr;
  CNTK_Variable* output = nullptr;

 private:
  void describe() {
    uint32_t count = 0;
    EXPECT_EQ(CNTK_GetModelArgumentsInfo(handle, &input, &count).value, CNTK_SUCCESS);
    EXPECT_EQ(count, 1);
    EXPECT_EQ(CNTK_GetModelOutputsInfo(handle, &output, &count).value, CNTK_SUCCESS);
    EXPECT_EQ(count, 1);
  }
};

TEST(CntkFunctions, ShapesAreColumnMajorAndResultsAreOurs) {
  const OldModel model("image-network");
  EXPECT_EQ(sizes_of(model.input->shape), (Sizes32{6, 8, 3}));
  EXPECT_STREQ(model.output->name, "y");
  eval::Session session{eval::Model(fixture("image-network"))};
  EXPECT_EQ(model.run(ramp(144), {6, 8, 3}).second, run_images(session, 1));
}

TEST(CntkFunctions, ASequenceGoesOnUntilItIsResetAndACloneHasItsOwn) {
  const OldModel model("running-sum");
  EXPECT_EQ(model.run({1, 2, 3, 4}, {2, 2}), std::pair(Sizes32{2, 2, 1}, Floats{1, 2, 4, 6}));
  const OldModel clone = model;  // NOLINT(performance-unnecessary-copy-initialization): this clones the handle
  EXPECT_EQ(clone.run({5, 5}, {2}).second, (Floats{5, 5}));
  EXPECT_EQ(model.run({1, 1}, {2, 1}, false).second, (Floats{5, 7}));
  EXPECT_EQ(model.run({1, 1}, {2, 1}, true).second, (Floats{1, 1}));
}

TEST(CntkFunctions, AModelThatLooksAheadRunsOnlyWholeSequences) {
  const OldModel model("tagger");
  EXPECT_EQ(model.run(ramp(80), {40, 2}).first, (Sizes32{3, 2, 1}));
  EXPECT_TRUE(fails_with("looks ahead", [&] { model.run(ramp(80), {40, 2}, false); }));
}

TEST(CntkFunctions, AResultFillsTheCallersValue) {
  const OldModel model("running-sum");
  Sizes32 shape{2, 2, 1};
  Floats sums(4);
  CNTK_Value value{{shape.data(), 3}, sums.data()};
  CNTK_Value* result = &value;
  EXPECT_EQ(model.evaluate({1, 2, 3, 4}, {2, 2}, true, &result).value, CNTK_SUCCESS);
  EXPECT_EQ(sums, (Floats{1, 2, 4, 6}));
  EXPECT_STREQ(model.evaluate(ramp(6), {2, 3}, true, &result).description,
               "the output 'y' has 6 values, but its buffer has 4");
}

TEST(CntkFunctions, FailuresAreStatuses) {
  int stale = 0;
  CNTK_ModelHandle handle = &stale;
  const CNTK_StatusCode status = CNTK_LoadModel("no such file", nullptr, &handle);
  EXPECT_EQ(status.value, CNTK_ERROR_INTERNAL_ERROR);
  EXPECT_TRUE(std::string_view(status.description).starts_with("no such file: can't be opened"));
  EXPECT_EQ(handle, nullptr);
  EXPECT_EQ(CNTK_LoadModel(nullptr, nullptr, &handle).value, CNTK_ERROR_NULL_POINTER);
  EXPECT_EQ(CNTK_CloneModel(nullptr, CNTK_ModelParameterShare, false, &handle).value, CNTK_ERROR_INVALID_HANDLE);
  const CNTK_DeviceDescriptor missing{CNTK_DeviceKind_GPU, 99};
  EXPECT_NE(CNTK_LoadModel(fixture("tagger").c_str(), &missing, &handle).value, CNTK_SUCCESS);
  EXPECT_TRUE(
      fails_with("3 values don't make whole samples of 2", [] { OldModel("running-sum").run({1, 2, 3}, {3}); }));
}

TEST(CntkFunctions, TheDefaultDeviceIsTheFirstAndTheCpuIsTheLast) {
  CNTK_DeviceDescriptor* devices = nullptr;
  CNTK_DeviceDescriptor chosen{};
  uint32_t count = 0;
  ASSERT_EQ(CNTK_AllDevices(&devices, &count).value, CNTK_SUCCESS);
  ASSERT_EQ(CNTK_DefaultDevice(&chosen).value, CNTK_SUCCESS);
  EXPECT_EQ(count, cntk_gpu_count() + 1);
  EXPECT_EQ(chosen.kind, devices[0].kind);
  EXPECT_EQ(devices[count - 1].kind, CNTK_DeviceKind_CPU);
  CNTK_ReleaseArray(devices);
}

}  // namespace
}  // namespace cntk::test
