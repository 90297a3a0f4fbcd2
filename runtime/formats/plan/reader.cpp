#include "formats/plan/reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "ops/table.h"
#include "plan_compiled_generated.h"

namespace cntk::plan {
namespace {

void check(bool is_sound) {
  if (!is_sound) fail("the file is truncated or damaged: it begins as a plan, but fails its checks");
}

template <class T>
const T& present(const T* field) {
  check(field != nullptr);
  return *field;
}

template <class Enum>
Enum checked(int64_t number, Enum last) {
  check(number >= 0 && number <= static_cast<int64_t>(last));
  return static_cast<Enum>(number);
}

std::string_view segment_of(std::string_view segments, const fb::Segment& segment) {
  check(segment.offset() % kAlignment == 0 && segment.offset() <= segments.size() &&
        segment.size() <= segments.size() - segment.offset());
  return segments.substr(segment.offset(), segment.size());
}

/// FlatBuffers needs aligned memory, and a caller's may not be.
Tensor aligned_copy(std::string_view bytes) {
  return Tensor::copy_of(bytes.data(), DType::u8, {std::ssize(bytes)}, DType::u8);
}

std::optional<AesBlock> block_of(const flatbuffers::Vector<uint8_t>* bytes) {
  if (bytes == nullptr) return std::nullopt;
  AesBlock block{};
  check(bytes->size() == block.size());
  std::copy_n(bytes->data(), block.size(), block.begin());
  return block;
}

Shape shape_of(const flatbuffers::Vector<flatbuffers::Offset<fb::Dim>>& dims) {
  Shape shape;
  for (const fb::Dim* dim : dims) {
    std::vector<DimStep> steps;
    for (const fb::DimStep* step : *dim->steps())
      steps.push_back({checked(step->kind(), DimStep::Kind::min), step->number(), step->symbol()->str()});
    shape.push_back(Dim::from_steps(steps));
  }
  return shape;
}

Expression expression_of(const fb::Attribute& given) {
  Expression expression{.results = {present(given.integers()).begin(), given.integers()->end()}};
  for (const fb::Instruction* step : present(given.code())) {
    const Instruction instruction{checked(step->fn(), Fn::clip),
                                  checked(step->dtype(), kLastDType),
                                  {step->first(), step->second(), step->third()},
                                  step->number()};
    for (const int earlier : std::span(instruction.args).first(info_of(instruction.fn).operands))
      check(earlier >= 0 && earlier < std::ssize(expression.code));
    expression.code.push_back(instruction);
  }
  return expression;
}

std::vector<Port> ports_of(const flatbuffers::Vector<flatbuffers::Offset<fb::Port>>& given, const Values& values) {
  std::vector<Port> ports;
  for (const fb::Port* port : given) {
    check(port->position() >= 0 && std::max({port->position(), port->offsets(), port->sparse_starts(),
                                             port->sparse_indices()}) < std::ssize(values));
    ports.push_back({port->name()->str(),
                     port->uid()->str(),
                     checked(port->layout(), Layout::sequence),
                     {checked(port->dtype(), kLastDType), shape_of(*port->shape())},
                     port->position(),
                     port->offsets(),
                     port->sparse(),
                     port->sparse_starts(),
                     port->sparse_indices(),
                     port->is_half()});
  }
  return ports;
}

/// Rebuilding each node runs its type inference, which checks it.
struct Decoder {
  Tensor tensor_of(const fb::Tensor& given) const {
    const std::string_view bytes = segment_of(segments, *given.elements());
    const DType dtype = checked(given.dtype(), kLastDType);
    const Extents extents(given.extents()->begin(), given.extents()->end());
    // A layer's weights are stored only in their packed form.
    if (bytes.empty() && element_count(extents) > 0) return Tensor::over(nullptr, dtype, extents);
    check(bytes.size() == element_count(extents) * size_of(dtype));
    if (!owner) return Tensor::copy_of(bytes.data(), dtype, extents, dtype);
    return Tensor::over({owner, reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()))}, dtype, extents);
  }

  Attribute attribute_of(const fb::Attribute& given) const {
    switch (given.kind()) {
      case 0:
        return given.integer();
      case 1:
        return given.real();
      case 2:
        return present(given.text()).str();
      case 3:
        return Ints(present(given.integers()).begin(), given.integers()->end());
      case 4:
        return shape_of(present(given.shape()));
      case 5:
        return checked(given.integer(), kLastDType);
      case 6:
        return tensor_of(present(given.tensor()));
      case 7:
        return expression_of(given);
      default:
        return std::make_shared<const Graph>(graph_of(present(given.graph())));
    }
  }

  Graph graph_of(const fb::Graph& given) const {
    Values values;
    const auto numbered = [&](const flatbuffers::Vector<int32_t>& numbers) {
      Values found;
      for (const int32_t number : numbers) {
        check(number >= 0 && number < std::ssize(values));
        found.push_back(values[number]);
      }
      return found;
    };
    for (const fb::Node* node : *given.nodes()) {
      const auto operation = std::ranges::find(all_operations(), node->operation()->string_view(), &Operation::name);
      check(operation != all_operations().end());
      Attributes attributes;
      for (const fb::Attribute* attribute : *node->attributes())
        attributes.set(attribute->name()->string_view(), attribute_of(*attribute));
      const Values results = apply_all(**operation, numbered(*node->inputs()), std::move(attributes));
      label_new_nodes(results, node->label()->str());
      values.insert(values.end(), results.begin(), results.end());
    }
    return {numbered(*given.inputs()), numbered(*given.outputs())};
  }

  std::string_view segments;
  std::shared_ptr<void> owner;
};

}  // namespace

bool recognises(std::string_view bytes) { return bytes.size() >= 12 && bytes.substr(8, 4) == fb::PlanIdentifier(); }

std::string maker_of(std::string_view device_name) { return format("{} on {}", version(), device_name); }

uint64_t hash_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

AesBlock checksum_of(std::string_view source) { return aegis_mac({}, {}, source); }

std::string summary_of(std::string_view made_by, size_t compiled_offset, size_t compiled_size,
                       const AesBlock& source_checksum) {
  return format("{} {} {} {}", compiled_offset, compiled_size, made_by.size(), made_by)
      .append(source_checksum.begin(), source_checksum.end());
}

File::File(std::string_view bytes, std::shared_ptr<void> owner) : owner_(std::move(owner)) {
  const auto size =
      static_cast<size_t>(sizeof(uint32_t) + *aligned_copy(bytes.substr(0, sizeof(uint32_t))).data<uint32_t>());
  check(size < FLATBUFFERS_MAX_BUFFER_SIZE &&
        static_cast<size_t>(round_up(static_cast<int64_t>(size), kAlignment)) <= bytes.size());
  const Tensor header = aligned_copy(bytes.substr(0, size));
  flatbuffers::Verifier verifier(header.data<uint8_t>(), size);
  check(fb::VerifySizePrefixedPlanBuffer(verifier));
  const fb::Plan& plan = *fb::GetSizePrefixedPlan(header.data());
  version_ = plan.version();
  if (version_ != kVersion)
    refuse("the file has version {} of the plan format, but this release reads up to version {}", version_, kVersion);
  segments_ = bytes.substr(round_up(static_cast<int64_t>(size), kAlignment));
  source_ = segment_of(segments_, *plan.source());
  compiled_ = segment_of(segments_, *plan.compiled());
  made_by_ = plan.made_by()->str();
  compiled_hash_ = plan.compiled_hash();
  source_checksum_ = block_of(plan.source_checksum());
  seal_ = block_of(plan.seal());
}

std::string_view File::source() const {
  if (source_checksum_ && checksum_of(source_) != source_checksum_)
    fail("the file is damaged: the model in the plan does not match its checksum");
  return source_;
}

std::optional<Compiled> File::sealed() const {
  const std::optional<AesBlock> key = users_key(false);
  const std::string_view body = segments_.substr(0, source_.data() - segments_.data());
  const size_t offset = compiled_.data() - segments_.data();
  if (!key || !seal_ || !source_checksum_ || offset + compiled_.size() > body.size()) return std::nullopt;
  const std::shared_ptr<std::byte> copy = allocate_aligned(body.size());
  const std::string summary = summary_of(made_by_, offset, compiled_.size(), *source_checksum_);
  if (seal_of(*key, summary, {body, owner_}, copy.get()) != seal_) return std::nullopt;
  return decode({{reinterpret_cast<const char*>(copy.get()), body.size()}, copy});
}

Compiled File::trusted() const {
  check(hash_of(compiled_) == compiled_hash_);
  return decode({segments_, owner_});
}

Compiled File::decode(const FileBytes& segments) const {
  check(compiled_.size() < FLATBUFFERS_MAX_BUFFER_SIZE);
  const Tensor bytes = aligned_copy(segments.bytes.substr(compiled_.data() - segments_.data(), compiled_.size()));
  flatbuffers::Verifier verifier(bytes.data<uint8_t>(), bytes.bytes(), {.max_tables = UINT32_MAX});
  check(fb::VerifyCompiledBuffer(verifier));
  const fb::Compiled& given = *fb::GetCompiled(bytes.data());
  const Decoder decoder{segments.bytes, segments.owner};

  Compiled result{.precision = checked(given.precision(), DType::bf16), .has_optional_inputs = given.optional_inputs()};
  for (const fb::Variant* variant : *given.variants()) {
    auto& [model, packed] = result.variants.emplace_back();
    model.graph = decoder.graph_of(*variant->graph());
    model.inputs = ports_of(*variant->inputs(), model.graph.inputs);
    model.outputs = ports_of(*variant->outputs(), model.graph.outputs);
    model.precision = checked(given.own_precision(), DType::bf16);
    model.batching = checked(variant->batching(), Batching::single);
    model.call_counter = variant->call_counter();
    check(model.call_counter < std::ssize(model.graph.inputs) &&
          model.inputs.size() == result.variants[0].model.inputs.size());
    for (const fb::Packed* kernel : *variant->packed()) {
      packed.emplace_back();
      for (const fb::Tensor* tensor : *kernel->tensors()) packed.back().push_back(decoder.tensor_of(*tensor));
    }
  }
  check(!result.variants.empty());
  return result;
}

}  // namespace cntk::plan
