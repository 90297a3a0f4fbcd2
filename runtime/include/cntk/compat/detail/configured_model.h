// The model behind both evaluators of Eval.h. Not public.
#pragma once

// NOLINTBEGIN(modernize-*,readability-container-contains): C++11
#include <sstream>

#include "engine.h"
#include "text.h"

namespace cntk {
namespace compat {

class ConfiguredModel {
 public:
  /// Adds key=value pairs, which lie between blanks or semicolons. Values may be quoted, and keys ignore case.
  void configure(const std::string& text) {
    const char* const separators = " \t\r\n;";
    for (size_t at = text.find_first_not_of(separators); at < text.size();
         at = text.find_first_not_of(separators, at)) {
      if (text[at] == '#') {
        at = text.find('\n', at);
        continue;
      }
      const size_t key_end = std::min(text.find_first_of(" \t\r\n=", at), text.size());
      const std::string key = text.substr(at, key_end - at);
      if (lowered(key).find("networkbuilder") != std::string::npos)
        throw std::runtime_error(key +
                                 " is not supported here: save the model with cntk-train, and give its modelPath");
      at = text.find_first_not_of(" \t", key_end);
      if (at == std::string::npos || text[at] != '=') throw std::runtime_error("expected '=' after '" + key + "'");
      at = std::min(text.find_first_not_of(" \t", at + 1), text.size());
      const bool is_quoted = text[at] == '"' || text[at] == '\'';
      const size_t end = is_quoted ? text.find(text[at], at + 1) : text.find_first_of(separators, at);
      if (is_quoted && end == std::string::npos)
        throw std::runtime_error("the value of '" + key + "' lacks its closing quote");
      settings_[lowered(key)] = is_quoted ? text.substr(at + 1, end - at - 1) : text.substr(at, end - at);
      at = is_quoted ? end + 1 : end;
    }
  }

  bool has_path() const { return settings_.count("modelpath") != 0; }

  void load() {
    if (!has_path()) throw std::runtime_error("the configuration has no modelPath");
    const std::string device = lowered(settings_["deviceid"]);
    gpu_ = device.empty() || device == "auto" ? (cntk_gpu_count() > 0 ? 0 : -1)
           : device == "cpu"                  ? -1
                                              : number("deviceId");
    threads_ = settings_["numcputhreads"].empty() ? 0 : std::max(number("numCPUThreads"), 0);
    network_ = Network(settings_["modelpath"]);
    evaluators_ = {};
    std::vector<std::wstring> names;
    std::istringstream list(settings_["outputnodenames"]);
    for (std::string one; std::getline(list, one, ':');) names.push_back(widen(one));
    outputs_ = network_.outputs();
    choose_outputs(names);
  }

  /// With no names, they stay as they are.
  void choose_outputs(const std::vector<std::wstring>& names) {
    Nodes chosen;
    for (const std::wstring& one : names) chosen.push_back(find(one));
    if (!chosen.empty()) outputs_ = chosen;
    inputs_ = network().arguments(outputs_);
    std::sort(inputs_.begin(), inputs_.end(),
              [this](size_t a, size_t b) { return lowered(network_[a].uid) < lowered(network_[b].uid); });
  }
  const Nodes& outputs() const { return outputs_; }
  /// Those that the outputs need, in the order in which CNTK saved them: programs feed them by position.
  const Nodes& inputs() const { return inputs_; }

  size_t find(const std::wstring& wanted) const { return network().find(narrow(wanted)); }
  std::wstring name(size_t node) const { return widen(network_.shown_name(node)); }
  bool is_sparse(size_t node) const { return network_.port(node).sparse != 0; }
  size_t width(size_t node) const {
    const int64_t count = product(sample_shape(network_.port(node)));
    if (count < 0) throw std::runtime_error(network_.shown_name(node) + " has a free size; use CNTKLibrary.h");
    return count;
  }

  template <class T>
  Sequences dense(size_t node, const T* values, size_t count, bool reset) const {
    return Sequences::single(network_.shown_name(node), values, count, sample_shape(network_.port(node)), reset);
  }

  template <class Numbers, class Indices>
  Sequences sparse(size_t node, const Numbers& values, const Indices& columns, const Indices& starts,
                   bool reset) const {
    if (starts.size() < 2 || columns.size() != values.size() ||
        starts[starts.size() - 1] != static_cast<int64_t>(values.size()))
      throw std::invalid_argument(network_.shown_name(node) + " is sparse, but its values and indices don't agree");
    Sequences data = dense(node, values.data(), width(node) * (starts.size() - 1), reset);
    data.row_starts.assign(starts.begin(), starts.end());
    data.columns.assign(columns.begin(), columns.end());
    return data;
  }

  Evaluator& evaluator(const Nodes& nodes) { return evaluators_.get(network(), nodes, gpu_, threads_); }

 private:
  static std::string lowered(std::string text) {
    for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return text;
  }

  int number(const std::string& key) {
    std::istringstream text(settings_[lowered(key)]);
    int value = 0;
    if (!(text >> value) || !text.eof()) throw std::runtime_error(key + " can't be '" + text.str() + "'");
    return value;
  }

  const Network& network() const {
    if (network_.get() == nullptr) throw std::runtime_error("there is no network yet: call CreateNetwork()");
    return network_;
  }

  std::map<std::string, std::string> settings_;
  int gpu_ = -1;
  int threads_ = 0;
  Network network_;
  Nodes outputs_, inputs_;
  Evaluators evaluators_;
};

}  // namespace compat
}  // namespace cntk
// NOLINTEND(modernize-*,readability-container-contains)
