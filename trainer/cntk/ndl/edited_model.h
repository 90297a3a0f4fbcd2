#pragma once

#include "ndl/evaluator.h"

namespace cntk::ndl {

/// A model that MEL edits: some of a builder's nodes, whose links may lead outside until it is saved.
class EditedModel {
 public:
  EditedModel(NetworkBuilder& builder, std::vector<std::string>& warnings, const Script& macros);
  EditedModel(const EditedModel&) = delete;
  EditedModel& operator=(const EditedModel&) = delete;

  void load(const std::string& path, const SourcePlace& place);
  /// NDL, which sees the model's nodes.
  void run(const Script& script);

  /// By name, in any case. One * stands for any text.
  std::vector<int> matching(const std::string& pattern) const;
  std::optional<int> find(const std::string& name) const;
  /// Fails, with the nearest names, if nothing matches.
  std::vector<int> at(const std::string& pattern) const;

  /// Fails if the name is taken.
  void add(int node);
  void remove(int node) { std::erase(nodes_, node); }
  void rename(int node, const std::string& name);

  /// Fails if a node reads one that is not in the model.
  Network finish() const;

 private:
  NetworkBuilder& builder_;
  Evaluator evaluator_;
  std::vector<int> nodes_;
};

/// What the * of the pattern stands for in the name; nothing if they don't match.
std::optional<std::string> wildcard_part(std::string_view pattern, std::string_view name);

}  // namespace cntk::ndl
