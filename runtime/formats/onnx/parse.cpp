#include "formats/onnx/parse.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "formats/parse_message.h"
#include "onnx.pb.h"

namespace cntk::onnx {
namespace {

/// As a location of external data, the model's own file. No real file has this name.
constexpr std::string_view kOwnFile{"\0", 1};

enum class Message : uint8_t { model, graph, node, attribute, tensor };

/// A field through which a tensor may be reached.
struct Nesting {
  Message outer;
  uint64_t field;
  Message inner;
};
constexpr auto kNestings = std::to_array<Nesting>({
    {Message::model, Model::kGraphFieldNumber, Message::graph},
    {Message::graph, GraphData::kNodesFieldNumber, Message::node},
    {Message::graph, GraphData::kInitializersFieldNumber, Message::tensor},
    {Message::node, NodeData::kAttributesFieldNumber, Message::attribute},
    {Message::attribute, AttributeData::kTensorFieldNumber, Message::tensor},
    {Message::attribute, AttributeData::kGraphFieldNumber, Message::graph},
});

[[noreturn]] void fail_to_parse() {
  fail("the file is truncated or damaged: it begins as an ONNX model, but can't be parsed");
}

uint64_t take_number(std::string_view& bytes) {
  uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  fail_to_parse();
}

void append_number(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  bytes += static_cast<char>(number);
}

std::string reference_to(std::string_view elements, const FileBytes& file) {
  TensorData fields;
  fields.set_location(1);
  const auto add = [&](std::string_view key, std::string_view value) {
    Entry& entry = *fields.add_external();
    entry.set_key(std::string(key));
    entry.set_value(std::string(value));
  };
  add("location", kOwnFile);
  add("offset", std::to_string(elements.data() - file.bytes.data()));
  add("length", std::to_string(elements.size()));
  return fields.SerializeAsString();
}

/// A message in protobuf's wire format, with references in place of the elements of its large tensors.
std::string without_elements(std::string_view bytes, Message message, const FileBytes& file, int depth) {
  constexpr size_t kSmallest = 4096;
  constexpr int kDeepest = 100;
  enum Wire : uint8_t { kNumber = 0, kEightBytes = 1, kCounted = 2 };
  if (depth > kDeepest) fail_to_parse();
  std::string result;
  std::string_view elements;
  std::string location;
  while (!bytes.empty()) {
    const char* start = bytes.data();
    const uint64_t tag = take_number(bytes);
    const uint64_t wire = tag % 8;
    if (wire == kNumber) take_number(bytes);
    const uint64_t size = wire == kNumber ? 0 : wire == kCounted ? take_number(bytes) : wire == kEightBytes ? 8 : 4;
    if (size > bytes.size()) fail_to_parse();
    const std::string_view content = bytes.substr(0, size);
    bytes.remove_prefix(size);

    const auto* nesting =
        std::ranges::find_if(kNestings, [&](const Nesting& n) { return n.outer == message && n.field == tag / 8; });
    if (size >= kSmallest && nesting != kNestings.end()) {
      const std::string inner = without_elements(content, nesting->inner, file, depth + 1);
      append_number(result, tag);
      append_number(result, inner.size());
      result += inner;
    } else if (size >= kSmallest && message == Message::tensor && tag / 8 == TensorData::kRawFieldNumber) {
      elements = content;
    } else if (message == Message::tensor &&
               (tag / 8 == TensorData::kLocationFieldNumber || tag / 8 == TensorData::kExternalFieldNumber)) {
      location.append(start, bytes.data());
    } else {
      result.append(start, bytes.data());
    }
  }
  return result += elements.empty() ? location : reference_to(elements, file);
}

}  // namespace

// Every writer puts the version of the format, field 1, first.
bool recognises(std::string_view bytes) { return bytes.starts_with('\x08'); }

Parsed parse(const FileBytes& file, const SideFiles& side_files) {
  const std::string outline = file.owner ? without_elements(file.bytes, Message::model, file, 0) : "";
  const std::string_view bytes = file.owner ? outline : file.bytes;
  const auto model = std::make_shared<Model>();
  if (!parse_message(*model, bytes) || !model->has_graph()) fail_to_parse();
  file.evict(file.bytes);
  return {model, [file, side_files](const std::string& name) {
            if (name == kOwnFile && file.owner) return file;
            if (!side_files) refuse("some tensors are in {}, so the model must be loaded from its path", quote(name));
            return side_files(name);
          }};
}

}  // namespace cntk::onnx
