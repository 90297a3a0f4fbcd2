#include "sgd/origins.h"

#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "checkpoint/checksum.h"

namespace cntk::sgd {
namespace {

void add_texts(const Setting& setting, std::set<std::string>& texts) {
  try {
    if (setting.is_section()) {
      const Config section = setting.section();
      for (const std::string& key : section.keys()) {
        if (const std::optional<Setting> inner = section.find_here(key)) add_texts(*inner, texts);
      }
      return;
    }
    texts.insert(setting.path());
    for (const Setting& element : setting.list()) {
      if (element.is_section()) add_texts(element, texts);
      if (!element.is_section()) texts.insert(element.path());
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is in another language, or nothing reads it
  }
}

std::string text_of(const Attribute& value, bool learns) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return format("{}", static_cast<float>(*real));
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* integers = std::get_if<Ints>(&value)) return to_string(*integers);
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return "";
  return tensor->size() == 1 && !learns ? text_of(tensor->at(0), false) : to_string(tensor->extents());
}

std::multiset<Extents> learned_shapes(const Network& network) {
  std::multiset<Extents> shapes;
  for (const NetworkNode& node : network.nodes) {
    if (node.operation != "Parameter" || !node.attributes.flag("learnable")) continue;
    Extents extents = node.attributes.tensor("value").extents();
    std::erase(extents, 1);
    shapes.insert(std::move(extents));
  }
  return shapes;
}

}  // namespace

std::vector<std::string> files_named_in(const Setting& setting) {
  std::set<std::string> texts;
  add_texts(setting, texts);
  std::erase_if(texts, [](const std::string& text) { return !is_regular_file(text); });
  return {texts.begin(), texts.end()};
}

uint32_t fingerprint_of_file(const std::string& path) {
  constexpr size_t kBlock = 256 << 10;
  constexpr size_t kMostBlocks = 256;
  const MappedFile mapped(path);
  const FileBytes file(mapped.bytes(), mapped.owner());
  uint32_t checksum = crc32c(std::to_string(file.bytes.size()));
  for (size_t start = 0; start < file.bytes.size(); start += std::max(kBlock, file.bytes.size() / kMostBlocks)) {
    checksum = crc32c(file.bytes.substr(start, kBlock), checksum);
    file.evict(file.bytes.substr(start, kBlock));
  }
  return checksum;
}

uint32_t fingerprint_of(const Network& network) {
  std::string text;
  const auto add_nodes = [&](const std::string& title, const std::vector<int>& nodes) {
    text += title + to_string(Ints(nodes.begin(), nodes.end()));
  };
  for (const NetworkNode& node : network.nodes) {
    add_nodes(node.operation, node.inputs);
    for (const auto& [name, value] : node.attributes.entries())
      text += name + "=" + text_of(value, node.attributes.flag("learnable"));
  }
  for (const auto& [tag, nodes] : network.tags) add_nodes(tag, nodes);
  return crc32c(text);
}

bool learns_same_shapes(const Network& a, const Network& b) { return learned_shapes(a) == learned_shapes(b); }

}  // namespace cntk::sgd
