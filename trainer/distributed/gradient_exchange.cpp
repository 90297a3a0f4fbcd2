#include "distributed/gradient_exchange.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "autodiff/rules.h"
#include "distributed/collectives.h"
#include "distributed/quantizer.h"
#include "distributed/tensor_math.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"
#include "step/finite.h"
#include "step/used_rows.h"

namespace cntk::distributed {
namespace {

constexpr std::string_view kUnsent = "/unsent";
constexpr std::string_view kUnsentOfStripe = "/unsent of stripe";

/// Enough that a message's latency does not matter.
constexpr int64_t kBucketElements = 1 << 20;
/// A minibatch may well use most rows of a smaller table, and then one sum is less to send than each rank's rows.
constexpr int64_t kFewestSparseRows = 4096;

using Bucket = std::vector<size_t>;

int64_t size_of_value(const Value& value) { return product(value.shape()).constant(); }

/// The positions of the gradients, in the order in which the backward pass finishes them.
std::vector<size_t> by_readiness(const Values& gradients) {
  std::unordered_map<const Node*, int> depths;
  for (const NodePtr& node : sorted_nodes(gradients)) {
    int depth = 0;
    for (const Value& input : node->inputs()) depth = std::max(depth, depths[input.node.get()] + 1);
    depths[node.get()] = depth;
  }
  std::vector<size_t> order(gradients.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return depths[gradients[i].node.get()]; });
  return order;
}

/// A concatenation is never fused, so unlike a cast it keeps the type in which its result is stored.
Value joined(const Values& parts, DType dtype) {
  const Attributes attributes{{"axis", 0}};
  return apply(op::concat, parts, is_half(dtype) ? attributes.with("storage", dtype) : attributes);
}

/// Builds the nodes that add up one step's gradients.
class Summation {
 public:
  Summation(const Exchange::Share& share, const GradientFormat& format, const Quantizer& quantizer,
            Collectives& collectives, Exchange::Memory& memory)
      : share_(share),
        format_(format),
        quantizer_(quantizer),
        collectives_(collectives),
        memory_(memory),
        sums_{share.gradients, share.samples},
        late_scale_(share.scale) {}

  /// Appends to `capacities` each size of which the ranks must take the largest.
  Exchange::Sums build(std::vector<Dim>& capacities) {
    if (format_.is_late) {
      const Values late = collectives_.sum({share_.samples, share_.scale}, true);
      sums_.samples = late[0] * (1.0 / world().size());
      late_scale_ = call(Fn::select, {late[1], late[1] * (1.0 / world().size()), share_.scale});
    }
    Bucket exact;
    Bucket quantized;
    for (const size_t i : by_readiness(share_.gradients)) {
      if (send_used_rows(i, capacities)) continue;
      const bool quantizes = is_quantized(share_.gradients[i]);
      Bucket& bucket = quantizes ? quantized : exact;
      bucket.push_back(i);
      if (elements_in(bucket) < kBucketElements) continue;
      quantizes ? scatter_stripes(std::exchange(bucket, {})) : send_whole(std::exchange(bucket, {}));
    }
    if (!exact.empty()) send_whole(exact);
    if (!quantized.empty()) scatter_stripes(quantized);
    for (const auto& [bucket, stripes] : scattered_) gather_stripes(bucket, stripes);
    return sums_;
  }

  static std::string capacity_symbol(size_t index) { return format("exchanged.{}", index); }

 private:
  int64_t elements_in(const Bucket& bucket) const {
    int64_t elements = 0;
    for (const size_t i : bucket) elements += size_of_value(share_.gradients[i]);
    return elements;
  }

  /// The levels of a row take as much as two elements.
  bool is_quantized(const Value& gradient) const {
    return format_.bits <= Quantizer::kMostBits && gradient.rank() > 1 && gradient.dim(0) != 1 &&
           size_of_value(gradient) > 4 * gradient.dim(0).constant();
  }

  Value own(size_t i) const {
    const Value& gradient = share_.gradients[i];
    return call(Fn::select, {share_.has_samples, gradient, number(gradient, 0)});
  }

  void send_whole(const Bucket& bucket) {
    Values parts;
    for (const size_t i : bucket) parts.push_back(flatten_from(own(i), 0));
    Values received = collectives_.sum(format_.in_half ? Values{joined(parts, DType::f16)} : parts, format_.is_late);
    if (format_.in_half) {
      const Value all = joined(std::exchange(received, {}), DType::f32);
      Dim next = 0;
      for (const Value& part : parts)
        received.push_back(slice(all, 0, std::exchange(next, next + part.dim(0)), part.dim(0)));
    }
    for (size_t k = 0; k < bucket.size(); ++k) {
      Value& sum = sums_.gradients[bucket[k]];
      sum = reshape(received[k], sum.shape()) * (number(late_scale_, 1) / late_scale_);
    }
  }

  /// Every rank gets the rows that each has used. False unless the gradient is that of a large table.
  bool send_used_rows(size_t i, std::vector<Dim>& capacities) {
    const Value& gradient = share_.gradients[i];
    const std::optional<UsedRows> used = find_used_rows(gradient);
    if (!used || format_.is_late || gradient.dim(0).constant() < kFewestSparseRows) return false;
    std::vector<std::string> symbols;
    used->rows.dim(0).collect_symbols(symbols);
    // The ranks agree on a size before the step, so it can't be one that the step measures.
    if (std::ranges::any_of(symbols, [](const std::string& symbol) { return symbol.starts_with("measured"); }))
      return false;
    const Value padded = iota(Dim::symbol(capacity_symbol(capacities.size())));
    capacities.push_back(used->rows.dim(0));
    const Values all =
        collectives_.all_gather({gather(used->rows, padded, 0, -1), gather(used->gradient, padded) / share_.scale});
    const Value rows = flatten_from(all[0], 0);
    sums_.gradients[i] =
        autodiff::add_into_rows(reshape(all[1], {rows.dim(0), gradient.dim(1)}), rows, gradient.dim(0));
    return true;
  }

  /// Quantises a matrix together with what was lost the last time.
  Quantizer::Packed with_feedback(const Value& matrix, int64_t rows, const std::string& name) {
    const Value unsent = memory_.add_own_state(name, matrix.type());
    const auto [packed, error] = quantizer_.quantize(matrix + unsent, rows);
    // A gradient that overflows is dropped, and must not spoil later ones.
    memory_.assign_own(unsent, call(Fn::select, {is_finite(error), error, unsent}));
    return packed;
  }

  /// Each rank adds up a stripe of each matrix's rows.
  void scatter_stripes(const Bucket& bucket) {
    const int64_t ranks = world().size();
    Values parts;
    for (const size_t i : bucket) {
      const Value matrix = flatten_from(own(i), 1) * (number(share_.scale, 1) / share_.scale);
      const int64_t rows = round_up(matrix.dim(0).constant(), ranks * quantizer_.rows_per_word());
      const auto [words, levels] = with_feedback(matrix, rows, share_.uids[i] + std::string(kUnsent));
      for (const Value& part : {words, levels})
        parts.push_back(reshape(part, {ranks, floor_div(part.dim(0), ranks), part.dim(1)}));
    }
    scattered_.emplace_back(bucket, collectives_.all_to_all(parts));
  }

  void gather_stripes(const Bucket& bucket, const Values& stripes) {
    Values parts;
    for (size_t k = 0; k < bucket.size(); ++k) {
      const Value sum = quantizer_.restore_sum({stripes[2 * k], stripes[2 * k + 1]});
      const auto [words, levels] =
          with_feedback(sum, sum.dim(0).constant(), share_.uids[bucket[k]] + std::string(kUnsentOfStripe));
      parts.insert(parts.end(), {words, levels});
    }
    const Values all = collectives_.all_gather(parts, format_.is_late);
    for (size_t k = 0; k < bucket.size(); ++k) {
      Value& sum = sums_.gradients[bucket[k]];
      sum = reshape(slice(quantizer_.restore({all[2 * k], all[2 * k + 1]}), 0, 0, sum.dim(0)), sum.shape());
    }
  }

  const Exchange::Share& share_;
  const GradientFormat& format_;
  Quantizer quantizer_;
  Collectives& collectives_;
  Exchange::Memory& memory_;
  Exchange::Sums sums_;
  Value late_scale_;  // of the step whose gradients arrive
  std::vector<std::pair<Bucket, Values>> scattered_;
};

class GradientExchange final : public Exchange {
 public:
  GradientExchange(Transport& transport, const GradientFormat& format, const Device& device)
      : format_(format),
        quantizer_(format.bits, format.splits_at_zero, device.shares_host_memory()),
        collectives_(transport) {}

  bool may_overflow() const override { return format_.in_half; }

  Value add_up(const Value& numbers) override { return collectives_.sum({numbers})[0]; }
  Sums add_up(const Share& share, Memory& memory) override {
    return Summation(share, format_, quantizer_, collectives_, memory).build(capacities_);
  }
  std::unique_ptr<Kernel> compile(const Node& node) const override { return collectives_.compile(node); }

  void agree_on(Sizes& sizes) const override {
    if (capacities_.empty()) return;
    const Ints all = world().gather(Tensor::of(evaluate(capacities_, sizes))).to_ints();
    Ints largest(capacities_.size(), 1);
    for (size_t i = 0; i < all.size(); ++i) largest[i % largest.size()] = std::max(largest[i % largest.size()], all[i]);
    for (size_t i = 0; i < largest.size(); ++i) sizes.set(Summation::capacity_symbol(i), largest[i]);
  }

  std::string first_of(const std::string& text) const override {
    const std::vector<std::string> all = world().gather(text);
    const auto first = std::ranges::find_if_not(all, &std::string::empty);
    return first == all.end() ? "" : format("{}, on rank {}", *first, first - all.begin());
  }

 private:
  GradientFormat format_;
  Quantizer quantizer_;
  Collectives collectives_;
  std::vector<Dim> capacities_;
};

}  // namespace

std::shared_ptr<Exchange> make_exchange(Transport& transport, const GradientFormat& format, const Device& device) {
  return std::make_shared<GradientExchange>(transport, format, device);
}

void merge_unsent(TrainStep::State& state) {
  for (auto& [name, unsent] : state) {
    if (!name.ends_with(kUnsent)) continue;
    const Tensor& stripe = state.at(name.substr(0, name.size() - kUnsent.size()) + std::string(kUnsentOfStripe));
    // The last stripes may lie beyond the matrix.
    const Tensor placed = Tensor::filled(unsent.dtype(), unsent.extents(), 0);
    const size_t offset = std::min(world().rank() * stripe.bytes(), placed.bytes());
    std::copy_n(stripe.data<std::byte>(), std::min(stripe.bytes(), placed.bytes() - offset),
                placed.data<std::byte>() + offset);
    unsent = world().sum(weighted_sum(1, unsent, 1, placed));
  }
  std::erase_if(state, [](const auto& entry) { return entry.first.ends_with(kUnsentOfStripe); });
}

void share_out_unsent(TrainStep::State& state) {
  for (auto& [name, unsent] : state) {
    if (name.ends_with(kUnsent)) unsent = scaled(1.0 / world().size(), unsent);
  }
}

}  // namespace cntk::distributed
