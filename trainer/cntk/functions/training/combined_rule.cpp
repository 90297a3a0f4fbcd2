#include "training/combined_rule.h"

#include <algorithm>

#include "base/error.h"
#include "ops/elementwise.h"

namespace cntk::functions {
namespace {

/// The step, as one of its learners sees it. The first of that one's settings says whether it is active.
class PartOfUpdate final : public Update {
 public:
  PartOfUpdate(Update& whole, std::string prefix, size_t first_setting)
      : whole_(whole), prefix_(std::move(prefix)), first_setting_(first_setting) {}

  Value setting(size_t position) override { return whole_.setting(first_setting_ + 1 + position); }
  Value samples() override { return whole_.samples(); }
  Value random_uniform(const Shape& shape) override { return whole_.random_uniform(shape); }
  Learnable used_rows(const Learnable& parameter) override { return whole_.used_rows(parameter); }
  Value add_state(const Learnable& parameter, const std::string& name, double initial) override {
    return whole_.add_state(parameter, name, initial);
  }
  Value add_scalar_state(const std::string& name, double initial) override {
    return whole_.add_scalar_state(prefix_ + name, initial);
  }
  void assign(const Value& state, const Value& next) override {
    whole_.assign(state, call(Fn::select, {whole_.setting(first_setting_), next, state}));
  }

 private:
  Update& whole_;
  std::string prefix_;
  size_t first_setting_;
};

}  // namespace

std::string state_prefix(size_t part) { return format("learner {}/", part); }

void add_settings(const LearnerSettings& settings, std::vector<double>& numbers) {
  numbers.push_back(settings.rate.value == 0 ? 0 : 1);
  std::ranges::copy(settings.numbers(), std::back_inserter(numbers));
}

UpdateRule combined_rule(std::vector<RulePart> parts) {
  return [parts = std::move(parts)](Update& update, std::span<const Learnable> all) {
    std::vector<double> earlier_settings;
    for (size_t index = 0; index < parts.size(); ++index) {
      const auto& [uids, rule] = parts[index];
      std::vector<Learnable> own;
      for (size_t position = 0; position < uids.size(); ++position) {
        const auto found = std::ranges::find(all, uids[position], &Learnable::uid);
        if (found == all.end()) continue;
        own.emplace_back(*found).uid = state_prefix(index) + std::to_string(position);
      }
      if (!rule) {
        for (const Learnable& parameter : own)
          update.assign(update.add_state(parameter, "gradient"), parameter.gradient);
        continue;
      }
      PartOfUpdate part(update, state_prefix(index), earlier_settings.size());
      update_rule (*rule)(part, own);
      add_settings({}, earlier_settings);
    }
  };
}

}  // namespace cntk::functions
