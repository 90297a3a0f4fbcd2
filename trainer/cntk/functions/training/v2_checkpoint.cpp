#include "training/v2_checkpoint.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/cntk_v2/dictionary.h"
#include "learners/cntk_state.h"

namespace cntk::functions {
namespace {

using nlohmann::json;
using v2::at;
using v2::Dictionary;
using v2::find;
using v2::Item;

int64_t count_at(const Dictionary& dictionary, std::string_view key) {
  return find(dictionary, key) == nullptr ? 0 : v2::integer_of(at(dictionary, key));
}

/// As Schedule::numbers(). Each value has the count up to which it holds for its key.
std::vector<double> schedule_of(const Dictionary& saved) {
  std::map<uint64_t, double> stages;
  for (const Dictionary::Entry& entry : at(saved, "schedule").dictionary().entries()) {
    uint64_t end = 0;
    std::from_chars(entry.key().data(), entry.key().data() + entry.key().size(), end);
    stages[end] = entry.item().real();
  }
  // Before minibatch sizes, a schedule had a unit, of which 0 was the sample.
  const int64_t meant_for = find(saved, "ref_mb_size") != nullptr ? count_at(saved, "ref_mb_size")
                            : count_at(saved, "unit") == 0        ? 1
                                                                  : 0;
  std::vector<double> numbers{static_cast<double>(meant_for), count_at(saved, "epoch_size") <= 0 ? 1.0 : 0.0};
  for (const auto& [end, value] : stages) numbers.insert(numbers.end(), {static_cast<double>(end), value});
  return numbers;
}

NamedState state_of(const v2::Document& document, const Dictionary& saved, const Learner& learner) {
  NamedState state;
  if (learner.rule() == nullptr) return state;
  const auto& smoothed = at(saved, "smoothed_gradients").list().items();
  const VariableList& parameters = learner.parameters();
  if (std::cmp_not_equal(smoothed.size(), parameters.size()))
    fail("its learner has {} parameters, but the trainer's has {}", smoothed.size(), parameters.size());
  DType dtype = DType::f32;
  for (int i = 0; i < smoothed.size(); ++i) {
    dtype = computed_as(parameters[i]->type.dtype.value_or(DType::f32));
    const Tensor values = document.tensor_of(smoothed[i].array()).converted(dtype);
    if (!add_cntk_state(*learner.rule(), values, parameters[i]->type.shape.value_or(Ints{}), std::to_string(i), state))
      fail("it is that of another kind of learner, or of one with other parameters");
  }
  const Item* count = find(saved, "smoothed_count");
  const size_t without_count = state.size();
  add_cntk_count(*learner.rule(), count != nullptr ? count->real() : 0, dtype, state);
  if ((count != nullptr) != (state.size() > without_count)) fail("it is that of another kind of learner");
  return state;
}

json nested(const Tensor& values, size_t axis, int64_t& next) {
  if (axis == values.extents().size()) return values.at(next++);
  json list = json::array();
  for (int64_t i = 0; i < values.extents()[axis]; ++i) list.push_back(nested(values, axis + 1, next));
  return list;
}

json plain(const v2::Document& document, const Item& item) {
  if (item.has_flag()) return item.flag();
  if (item.has_signed_number() || item.has_unsigned_number()) return v2::integer_of(item);
  if (item.has_single() || item.has_real()) return item.has_real() ? item.real() : item.single();
  if (item.has_text()) return std::string(item.text());
  int64_t first = 0;
  if (item.has_array()) return nested(document.tensor_of(item.array()), 0, first);
  json parts = item.has_list() ? json::array() : json::object();
  for (const Item& element : item.list().items()) parts.push_back(plain(document, element));
  for (const Dictionary::Entry& entry : item.dictionary().entries())
    parts[std::string(entry.key())] = plain(document, entry.item());
  return item.has_list() ? parts : item.has_dictionary() ? json{{"dict", parts}} : json();
}

}  // namespace

V2Checkpoint::V2Checkpoint(std::string_view bytes, const std::vector<LearnerPtr>& own_learners) {
  const v2::Document document(bytes);
  const auto& saved = at(document.root(), "Learners").list().items();
  if (std::cmp_not_equal(saved.size(), own_learners.size()))
    fail("it is not that of a trainer with {} learners", own_learners.size());
  for (int i = 0; i < saved.size(); ++i) {
    const Item* local = find(saved[i].dictionary(), "localLearners");
    const Dictionary& learner = (local != nullptr ? *local : saved[i]).dictionary();
    const Learner& own = *own_learners[i];
    learners.push_back(own.checkpoint_of(
        {count_at(learner, "sample_count"), count_at(learner, "minibatchCount"), count_at(learner, "sweepCount")},
        schedule_of(at(learner, "learnig_rate_schedule").dictionary()), state_of(document, learner, own)));  // sic
    own.check(learners.back());
  }
  const json external = plain(document, at(document.root(), "ExternalState"));
  note = json{{"dict", {{"external", external}}}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace cntk::functions
