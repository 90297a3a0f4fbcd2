// The nodes that oneDNN runs. Its module is opened by the first call that wants it.

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/system.h"
#include "base/version.h"
#include "cpu/kernels.h"
#include "cpu/onednn_module.h"
#include "cpu/stream.h"
#include "cpu/vector_ops.h"
#include "ops/conv_pool.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cpu {
namespace {

constexpr size_t kMaxSpatialAxes = 3;

/// Null if it has been left out. One that is there must work.
const OneDnnModule* open_module() {
  const std::string name = format("libcntkeval_onednn{}", kLibraryExtension);
  OneDnnEntry entry = nullptr;
  try {
    const std::optional<Library> library = Library::if_present(name);
    if (!library) return nullptr;
    entry = reinterpret_cast<OneDnnEntry>(library->find(kOneDnnEntry));
  } catch (const Error& error) {
    fail_device("{} can't be loaded: {}", name, error.what());
  }
  const OneDnnModule* module = entry(version());
  if (module == nullptr) fail_device("{} does not belong to libcntkeval {}", name, version());
  return module;
}

const OneDnnModule* onednn() {
  static const OneDnnModule* const kModule = open_module();
  return kModule;
}

/// oneDNN's own activations make other things of NaN and infinity: its ReLU of minus infinity may be NaN.
Launch with_activation(Launch layer, const Call& call, ThreadPool& pool) {
  const std::optional<Fn> fn = activation_of(*call.node);
  if (!fn) return layer;
  layer.run = [first = std::move(layer.run), activate = vector_ops().function(*fn), size = element_count(call.out[0]),
               &pool](const Buffers& buffers) {
    first(buffers);
    pool.for_ranges(size, 1, [&](int64_t begin, int64_t end) {
      float* run = buffers.out<float>() + begin;
      activate(run, run, run, run, end - begin);
    });
  };
  return layer;
}

/// As if each element of the largest tensor met a whole window of all the channels.
int64_t most_work_of(const Call& call) {
  int64_t elements = element_count(call.out[0]);
  for (const Extents& operand : call.in) elements = std::max(elements, element_count(operand));
  const int64_t taps = element_count(call.attributes().ints("kernel"));
  return elements * taps * call.in[0].back() / 8;
}

bool suits_onednn(const Call& call) { return element_count(call.in[0]) != 0 && !WindowSizes(call).has_spare_room(); }

class OneDnnKernel final : public Kernel {
 public:
  // Each packed copy is saved as the signature of its layout, and then its bytes.
  void prepare(std::span<const Tensor> saved) override {
    for (; saved.size() >= 2; saved = saved.subspan(2)) packed_[saved[0].to_ints()] = saved[1];
  }

  std::vector<Tensor> packed() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<Tensor> saved;
    for (const auto& [signature, bytes] : packed_) saved.insert(saved.end(), {Tensor::of(signature), bytes});
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override {
    if (!suits_onednn(call) || onednn() == nullptr) return {};
    ThreadPool& pool = CpuStream::pool_of(stream);
    // oneDNN divides even the smallest task.
    const bool wakes_others = pool.members_for(most_work_of(call)) > 1;
    const auto parallel_for = [&pool, wakes_others](int count, const std::function<void(int, int)>& job) {
      const int members = pool.busy() || !wakes_others ? 1 : std::min(count, pool.size());
      pool.run(members, [&](int member) {
        for (int i = member; i < count; i += members) job(i, count);
      });
    };
    Launch launch = onednn()->bind(call, {pool.size(), [&pool] { return pool.busy(); }, parallel_for,
                                          std::bind_front(&OneDnnKernel::packed_as, this)});
    return launch.run ? with_activation(std::move(launch), call, pool) : Launch{};
  }

 private:
  /// The weights are packed once for each layout that oneDNN asks for; it has only a few.
  void* packed_as(const Ints& signature, size_t size, const std::function<void(void*)>& pack) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = packed_.find(signature); found != packed_.end()) {
      if (found->second.bytes() != size) fail("the packed weights are damaged");
      return found->second.data();
    }
    const Tensor bytes(DType::u8, {static_cast<int64_t>(size)});
    pack(bytes.data());
    return (packed_[signature] = bytes).data();
  }

  mutable std::mutex mutex_;
  mutable std::map<Ints, Tensor> packed_;  // by the signature of the layout
};

}  // namespace

bool accepts_onednn(const Node& node) {
  if (!node.is(op::pool_gradient) && !node.is(op::conv_nhwc) && !node.is(op::conv_weight_gradient)) return false;
  const Shape& pads = node.attributes().shape("pads");
  return pads.size() <= kMaxSpatialAxes && std::ranges::all_of(pads, [](const Dim& pad) { return min(pad, 0) == 0; });
}

std::unique_ptr<Kernel> compile_onednn(const Node& /*node*/) { return std::make_unique<OneDnnKernel>(); }

std::string onednn_version() try {
  return onednn() != nullptr ? onednn()->version() : "is not installed, so some convolutions are slow";
} catch (const Error& error) {
  return format("is unusable: {}", error.what());
}

}  // namespace cntk::cpu
