#include "distributed/collectives.h"

#include <numeric>

namespace cntk::distributed {
namespace {

/// The types are given end to end.
Types infer_received(const Attributes& attributes, const Types& /*inputs*/) {
  Types types;
  size_t first = 0;
  for (const int64_t rank : attributes.ints("ranks")) {
    types.push_back({static_cast<DType>(attributes.ints("dtypes")[types.size()]),
                     axes_of(attributes.shape("sizes"), first, first + rank)});
    first += rank;
  }
  return types;
}

const Operation kSend{.name = "Send",
                      .summary = "Starts a collective",
                      .attributes = "turn unrecorded",
                      .infer = [](const Attributes&, const Types&) { return Types{{DType::i64, {}}}; }};
const Operation kReceive{.name = "Receive",
                         .summary = "Waits for a collective",
                         .attributes = "channel dtypes ranks sizes unrecorded",
                         .infer = infer_received};

class BoundKernel final : public Kernel {
 public:
  explicit BoundKernel(std::function<Launch(const Call&, Stream&)> bind) : bind_(std::move(bind)) {}
  Launch bind(const Call& call, Stream& stream) const override { return bind_(call, stream); }

 private:
  std::function<Launch(const Call&, Stream&)> bind_;
};

}  // namespace

/// The memory of one collective. A message holds a block for each rank, or just one; a block holds a piece of each
/// part.
class Collectives::Channel {
 public:
  Channel(Transport& transport, cntk_collective collective, bool is_late)
      : transport_(transport),
        collective_(collective),
        is_late_(is_late),
        blocks_sent_(collective == CNTK_ALL_TO_ALL ? world().size() : 1),
        blocks_received_(is_sum() ? 1 : world().size()) {}

  Launch bind_send(const Call& call, Stream& stream) {
    Ints pieces;
    for (size_t i = 0; i < call.in.size(); ++i)
      pieces.push_back(bytes_of(call.in[i], call.input_type(i)) / blocks_sent_);
    const int64_t block = std::reduce(pieces.begin(), pieces.end());
    const int64_t count = is_sum() ? block / static_cast<int64_t>(size_of(call.input_type(0))) : block;
    return {[=, this, &stream](const Buffers& buffers) {
      turn_ = is_late_ ? 1 - turn_ : 0;
      Message& message = messages_[turn_];
      reserve(message, block, stream);
      std::byte* next = message.sent();
      for (int64_t rank = 0; rank < blocks_sent_; ++rank) {
        for (size_t i = 0; i < pieces.size(); next += pieces[i++])
          stream.copy(next, buffers.in<std::byte>(i) + rank * pieces[i], pieces[i]);
      }
      message.wait = transport_.start(collective_, message.sent(), message.received(), count, message.memory, stream);
    }};
  }

  Launch bind_receive(const Call& call, Stream& stream) {
    Ints pieces;
    for (size_t i = 0; i < call.out.size(); ++i)
      pieces.push_back(bytes_of(call.out[i], call.output_type(i)) / blocks_received_);
    return {[=, this, &stream](const Buffers& buffers) {
      Message& message = messages_[is_late_ ? 1 - turn_ : 0];
      message.wait ? message.wait() : fill_with_zeros(message, std::reduce(pieces.begin(), pieces.end()), stream);
      const std::byte* next = message.received();
      for (int64_t rank = 0; rank < blocks_received_; ++rank) {
        for (size_t i = 0; i < pieces.size(); next += pieces[i++])
          stream.copy(buffers.out<std::byte>(i) + rank * pieces[i], next, pieces[i]);
      }
    }};
  }

 private:
  struct Message {
    std::byte* sent() const { return memory.get(); }
    std::byte* received() const { return memory.get() + received_offset; }

    std::shared_ptr<std::byte> memory;
    int64_t block_capacity = 0;
    int64_t received_offset = 0;
    std::function<void()> wait;
  };

  static int64_t bytes_of(const Extents& extents, DType dtype) {
    return element_count(extents) * static_cast<int64_t>(size_of(dtype));
  }

  bool is_sum() const { return collective_ != CNTK_ALL_TO_ALL && collective_ != CNTK_ALL_GATHER; }

  void reserve(Message& message, int64_t block, Stream& stream) const {
    constexpr int64_t kAlignment = 256;
    if (block <= message.block_capacity) return;
    const int64_t capacity = round_up(std::max(block, 2 * message.block_capacity), kAlignment);
    message.memory = stream.allocate((blocks_sent_ + blocks_received_) * capacity, transport_.place());
    message.block_capacity = capacity;
    message.received_offset = blocks_sent_ * capacity;
  }

  void fill_with_zeros(Message& message, int64_t block, Stream& stream) const {
    reserve(message, block, stream);
    const std::vector<std::byte> zeros(blocks_received_ * block);
    stream.copy(message.received(), zeros.data(), zeros.size());
    stream.synchronize();
  }

  Transport& transport_;
  cntk_collective collective_;
  bool is_late_;
  int64_t blocks_sent_, blocks_received_;
  std::array<Message, 2> messages_;  // late ones take turns
  size_t turn_ = 0;
};

Values Collectives::add(cntk_collective collective, const Values& parts, const Types& results, bool is_late) {
  const int64_t number = std::ssize(channels_);
  channels_.push_back(std::make_shared<Channel>(*transport_, collective, is_late));
  Ints dtypes;
  Ints ranks;
  Shape sizes;
  for (const auto& [dtype, shape] : results) {
    dtypes.push_back(static_cast<int64_t>(dtype));
    ranks.push_back(std::ssize(shape));
    sizes = sizes + shape;
  }
  // NCCL would allow a recording only if all ranks made one at once, and their sizes may differ.
  const Values received =
      apply_all(kReceive, {apply(kSend, parts, {{"turn", number}, {"unrecorded", true}})},
                {{"channel", number}, {"dtypes", dtypes}, {"ranks", ranks}, {"sizes", sizes}, {"unrecorded", true}});
  label_new_nodes(received, "exchange");
  return received;
}

Values Collectives::sum(const Values& parts, bool is_late) {
  const DType dtype = parts.at(0).dtype();
  Types results;
  for (const Value& part : parts) results.push_back(part.type());
  return add(dtype == DType::f16   ? CNTK_SUM_HALVES
             : dtype == DType::f64 ? CNTK_SUM_DOUBLES
                                   : CNTK_SUM_FLOATS,
             parts, results, is_late);
}

Values Collectives::all_to_all(const Values& parts) {
  Types results;
  for (const Value& part : parts) results.push_back(part.type());
  return add(CNTK_ALL_TO_ALL, parts, results, false);
}

Values Collectives::all_gather(const Values& parts, bool is_late) {
  Types results;
  for (const Value& part : parts) results.push_back({part.dtype(), Shape{world().size()} + part.shape()});
  return add(CNTK_ALL_GATHER, parts, results, is_late);
}

std::unique_ptr<Kernel> Collectives::compile(const Node& node) const {
  if (node.is(kSend))
    return std::make_unique<BoundKernel>(
        std::bind_front(&Channel::bind_send, channels_.at(node.attributes().integer("turn"))));
  if (!node.is(kReceive)) return nullptr;
  return std::make_unique<BoundKernel>(
      std::bind_front(&Channel::bind_receive, channels_.at(node.attributes().integer("channel"))));
}

}  // namespace cntk::distributed
