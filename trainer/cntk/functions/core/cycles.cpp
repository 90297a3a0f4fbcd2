#include "functions/cycles.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace cntk::functions {
namespace {

struct Watched {
  std::recursive_mutex mutex;  // freeing a user's function may run any code
  std::vector<std::weak_ptr<Function>> members;
  size_t survivors = 0;
};

/// Never destroyed: what awaits collection at exit stays reachable, and a GPU's memory can't safely be freed that late.
Watched& watched() {
  static Watched& all = *new Watched;
  return all;
}

/// The functions that a function holds a reference to, once for each.
std::vector<Function*> held_by(const Function& function) {
  std::vector<Function*> held;
  for (const VariablePtr& operand : function.operands) {
    if (operand->owner != nullptr) held.push_back(operand->owner);
  }
  if (function.body) held.push_back(function.body.get());
  return held;
}

}  // namespace

std::vector<FunctionPtr> closing_cycles(const std::vector<FunctionPtr>& functions) {
  std::unordered_set<const Function*> later;
  for (const FunctionPtr& function : functions) later.insert(function.get());
  std::vector<FunctionPtr> closing;
  for (const FunctionPtr& function : functions) {
    for (const VariablePtr& operand : function->operands) {
      if (later.contains(operand->owner)) closing.push_back(function);
    }
    later.erase(function.get());
  }
  return closing;
}

void watch_for_cycles(const std::vector<FunctionPtr>& functions) {
  const std::scoped_lock lock(watched().mutex);
  for (const FunctionPtr& function : closing_cycles(functions)) watched().members.push_back(function);
  if (watched().members.size() > 2 * watched().survivors) free_unused_cycles();
}

int64_t references_left(const Function& function, std::vector<Function*> dropped) {
  std::unordered_map<const Function*, int64_t> gone;
  for (size_t next = 0; next < dropped.size(); ++next) {
    const Function& held = *dropped[next];
    if (++gone[&held] == held.weak_from_this().use_count())
      std::ranges::copy(held_by(held), std::back_inserter(dropped));
  }
  return function.weak_from_this().use_count() - gone[&function];
}

// A function is in use if it has more references than the graphs account for, or is held by one that is in use.
void free_unused_cycles() {
  const std::scoped_lock lock(watched().mutex);
  std::vector<FunctionPtr> functions;
  std::unordered_map<const Function*, int64_t> explained;
  std::unordered_map<const Function*, std::vector<Function*>> holdings;
  const auto add = [&](Function* function) {
    if (!explained.emplace(function, 1).second) return;
    functions.push_back(function->shared_from_this());
    std::vector<Function*>& held = holdings[function] = held_by(*function);
    if (function->user) std::ranges::copy(function->user->own_references(), std::back_inserter(held));
  };
  for (const std::weak_ptr<Function>& member : watched().members) {
    if (const FunctionPtr function = member.lock()) add(function.get());
  }
  for (size_t next = 0; next < functions.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    for (Function* held : holdings[functions[next].get()]) {
      add(held);
      ++explained[held];
    }
  }

  std::vector<const Function*> pending;
  for (const FunctionPtr& function : functions) {
    if (function.use_count() > explained[function.get()]) pending.push_back(function.get());
  }
  std::unordered_set<const Function*> in_use(pending.begin(), pending.end());
  for (size_t next = 0; next < pending.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    for (const Function* held : holdings[pending[next]]) {
      if (in_use.insert(held).second) pending.push_back(held);
    }
  }
  for (const FunctionPtr& function : functions) {
    if (!in_use.contains(function.get())) function->operands.clear();
  }
  functions.clear();
  std::erase_if(watched().members, [](const std::weak_ptr<Function>& member) { return member.expired(); });
  watched().survivors = watched().members.size();
}

}  // namespace cntk::functions
