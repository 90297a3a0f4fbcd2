#include "converter/plan_writer.h"

#include <map>

#include "base/error.h"
#include "graph/operation.h"
#include "plan_compiled_generated.h"

namespace cntk::converter {
namespace {

namespace fb = plan::fb;
using flatbuffers::Offset;

std::string_view bytes_of(const flatbuffers::FlatBufferBuilder& builder) {
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

void align(std::string& bytes) { bytes.resize(round_up(std::ssize(bytes), plan::kAlignment)); }

class PlanWriter {
 public:
  std::string write(std::string_view source, const plan::Compiled& compiled, std::string_view device_name) {
    const auto variants = each(compiled.variants, [&](const plan::Variant& variant) { return add_variant(variant); });
    builder_.Finish(fb::CreateCompiled(builder_, static_cast<uint8_t>(compiled.precision),
                                       static_cast<uint8_t>(compiled.variants[0].model.precision), variants,
                                       compiled.has_optional_inputs));
    const fb::Segment compiled_at = add_segment(bytes_of(builder_));
    const fb::Segment source_at = add_segment(source);

    const std::string maker = plan::maker_of(device_name);
    const plan::AesBlock checksum = plan::checksum_of(source);
    const std::optional<plan::AesBlock> key = plan::users_key(true);
    const plan::AesBlock seal =
        key ? plan::seal_of(*key, plan::summary_of(maker, compiled_at.offset(), compiled_at.size(), checksum),
                            std::string_view(segments_).substr(0, source_at.offset()))
            : plan::AesBlock{};

    flatbuffers::FlatBufferBuilder header;
    const auto made_by = header.CreateString(maker);
    const auto source_checksum = header.CreateVector(checksum.data(), checksum.size());
    const auto sealed = key ? header.CreateVector(seal.data(), seal.size()) : 0;
    fb::FinishSizePrefixedPlanBuffer(header,
                                     fb::CreatePlan(header, plan::kVersion, &source_at, &compiled_at, made_by,
                                                    plan::hash_of(bytes_of(builder_)), source_checksum, sealed));
    std::string front(bytes_of(header));
    align(front);
    return std::move(segments_.insert(0, front));
  }

 private:
  template <class Range, class Add>
  auto each(const Range& items, const Add& add) -> Offset<flatbuffers::Vector<decltype(add(*items.begin()))>> {
    std::vector<decltype(add(*items.begin()))> added;
    for (const auto& item : items) added.push_back(add(item));
    return builder_.CreateVector(added);
  }

  fb::Segment add_segment(std::string_view bytes) {
    align(segments_);
    segments_ += bytes;
    return {segments_.size() - bytes.size(), bytes.size()};
  }

  /// The variants of a model hold equal tensors, which are stored once. Weights that a kernel has packed have no
  /// elements.
  Offset<fb::Tensor> add_tensor(const Tensor& tensor) {
    const std::string_view bytes(tensor.data<char>(), tensor.storage() ? tensor.bytes() : 0);
    const auto [entry, is_new] = stored_.try_emplace(bytes);
    if (is_new) entry->second = add_segment(bytes);
    return fb::CreateTensorDirect(builder_, static_cast<uint8_t>(tensor.dtype()), &tensor.extents(), &entry->second);
  }

  Offset<flatbuffers::Vector<Offset<fb::Dim>>> add_shape(const Shape& shape) {
    return each(shape, [&](const Dim& dim) {
      return fb::CreateDim(builder_, each(dim.steps(), [&](const DimStep& step) {
                             return fb::CreateDimStepDirect(builder_, static_cast<uint8_t>(step.kind), step.number,
                                                            step.symbol.c_str());
                           }));
    });
  }

  Offset<fb::Attribute> add_attribute(const std::string& name, const Attribute& value) {
    if (std::holds_alternative<CustomOperationPtr>(value))
      refuse("a plan can't hold a plug-in's operation; use the native format, or --node to cut the graph before it");
    const auto* expression = std::get_if<Expression>(&value);
    const auto* dtype = std::get_if<DType>(&value);
    const auto part = [&]<class T>(std::in_place_type_t<T>, const auto& add) {
      return std::holds_alternative<T>(value) ? add(std::get<T>(value)) : decltype(add(std::get<T>(value))){};
    };
    const auto add_code = [&](const Expression& given) {
      std::vector<fb::Instruction> code;
      for (const auto& [fn, type, args, number] : given.code)
        code.emplace_back(number, args[0], args[1], args[2], static_cast<uint8_t>(fn), static_cast<uint8_t>(type));
      return builder_.CreateVectorOfStructs(code);
    };
    const auto add_integers = [&](const Ints& integers) { return builder_.CreateVector(integers); };
    return fb::CreateAttribute(
        builder_, builder_.CreateSharedString(name), static_cast<uint8_t>(value.index()),
        dtype != nullptr ? static_cast<int64_t>(*dtype)
                         : part(std::in_place_type<int64_t>, [](int64_t integer) { return integer; }),
        part(std::in_place_type<double>, [](double real) { return real; }),
        part(std::in_place_type<std::string>, [&](const std::string& text) { return builder_.CreateString(text); }),
        expression != nullptr ? add_integers({expression->results.begin(), expression->results.end()})
                              : part(std::in_place_type<Ints>, add_integers),
        part(std::in_place_type<Shape>, [&](const Shape& shape) { return add_shape(shape); }),
        part(std::in_place_type<Tensor>, [&](const Tensor& tensor) { return add_tensor(tensor); }),
        part(std::in_place_type<Expression>, add_code),
        part(std::in_place_type<std::shared_ptr<const Graph>>, [&](const auto& graph) { return add_graph(*graph); }));
  }

  Offset<fb::Graph> add_graph(const Graph& graph) {
    ValueMap<int32_t> numbers;
    const auto numbered = [&](const Values& values) {
      return each(values, [&](const Value& value) { return numbers.at(value); });
    };
    Values ends = graph.inputs;
    ends.insert(ends.end(), graph.outputs.begin(), graph.outputs.end());
    const auto nodes = each(sorted_nodes(ends), [&](const NodePtr& node) {
      for (const Value& value : outputs_of(node)) numbers.emplace(value, numbers.size());
      return fb::CreateNode(builder_, builder_.CreateSharedString(std::string(node->operation().name)),
                            builder_.CreateSharedString(node->label()), numbered(node->inputs()),
                            each(node->attributes().entries(), [&](const Attributes::Entry& entry) {
                              return add_attribute(entry.first, entry.second);
                            }));
    });
    return fb::CreateGraph(builder_, nodes, numbered(graph.inputs), numbered(graph.outputs));
  }

  Offset<fb::Variant> add_variant(const plan::Variant& variant) {
    const auto add_port = [&](const Port& port) {
      return fb::CreatePort(builder_, builder_.CreateString(port.name), builder_.CreateString(port.uid),
                            static_cast<uint8_t>(port.layout), static_cast<uint8_t>(port.type.dtype),
                            add_shape(port.type.shape), port.position, port.offsets, port.sparse, port.sparse_starts,
                            port.sparse_indices, port.is_half);
    };
    const auto add_packed = [&](const std::vector<Tensor>& tensors) {
      return fb::CreatePacked(builder_, each(tensors, [&](const Tensor& tensor) { return add_tensor(tensor); }));
    };
    const ModelGraph& model = variant.model;
    return fb::CreateVariant(builder_, add_graph(model.graph), each(model.inputs, add_port),
                             each(model.outputs, add_port), static_cast<uint8_t>(model.batching), model.call_counter,
                             each(variant.packed, add_packed));
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::string segments_;
  std::map<std::string_view, fb::Segment> stored_;
};

}  // namespace

std::string to_plan(std::string_view source, const plan::Compiled& compiled, std::string_view device_name) {
  return PlanWriter().write(source, compiled, device_name);
}

}  // namespace cntk::converter
