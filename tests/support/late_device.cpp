#include "support/late_device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <utility>

#include "cpu/device.h"

namespace cntk::test {
namespace {

struct Queue {
  void finish() {
    for (const auto& work : std::exchange(waiting, {})) work();
  }
  bool owns(const void* address) const {
    const auto next = ends.upper_bound(address);
    return next != ends.begin() && address < std::prev(next)->second;
  }

  std::vector<std::function<void()>> waiting;
  bool is_recording = false;
  std::map<const void*, const void*> ends;  // of the blocks that the stream has given out
};

using Work = std::vector<std::function<void()>>;

class LateRecording final : public Recording {
 public:
  LateRecording(std::shared_ptr<Queue> queue, size_t tasks) : queue_(std::move(queue)), tasks_(tasks) {}

  void add(size_t task, const std::function<void()>& queue) {
    order_.push_back(task);
    tasks_[task] = queued_by(queue);
  }
  void replay() override {
    for (const size_t task : order_)
      queue_->waiting.insert(queue_->waiting.end(), tasks_[task].begin(), tasks_[task].end());
  }
  /// As in a CUDA graph, a task keeps its number of launches.
  bool update(size_t task, const std::function<void()>& queue) override {
    const Work work = queued_by(queue);
    return std::exchange(tasks_[task], work).size() == work.size();
  }

 private:
  Work queued_by(const std::function<void()>& queue) {
    Work waiting = std::exchange(queue_->waiting, {});
    queue_->is_recording = true;
    queue();
    queue_->is_recording = false;
    return std::exchange(queue_->waiting, std::move(waiting));
  }

  std::shared_ptr<Queue> queue_;
  std::vector<Work> tasks_;
  std::vector<size_t> order_;
};

class LateStream final : public Stream {
 public:
  LateStream(std::unique_ptr<Stream> stream, size_t slice) : inner(std::move(stream)), slice_limit(slice) {}
  LateStream(const LateStream&) = delete;
  LateStream& operator=(const LateStream&) = delete;
  ~LateStream() override { queue->waiting.clear(); }

  std::shared_ptr<std::byte> allocate(size_t bytes, Place place) override {
    const std::shared_ptr<std::byte> memory = inner->allocate(bytes, place);
    std::memset(memory.get(), 0xff, bytes);
    queue->ends[memory.get()] = memory.get() + bytes;
    return {memory.get(), [memory, queue = queue](std::byte* block) {
              queue->finish();
              queue->ends.erase(block);
            }};
  }

  /// As with CUDA, a copy from or to the host's ordinary memory is done at once.
  void copy(void* to, const void* from, size_t bytes) override {
    queue->waiting.emplace_back([=, this] { inner->copy(to, from, bytes); });
    if (!queue->is_recording && (!queue->owns(to) || !queue->owns(from))) synchronize();
  }
  void copy_matrices(std::span<const MatrixCopy> copies) override {
    queue->waiting.emplace_back(
        [this, kept = std::vector(copies.begin(), copies.end())] { inner->copy_matrices(kept); });
  }
  void synchronize() override { queue->finish(); }
  size_t slice_bytes() const override { return slice_limit; }

  bool can_record() const override { return true; }
  /// Replays in the order least like the program's: the last task first, after only what it waits for.
  std::unique_ptr<Recording> record(const std::vector<Task>& tasks) override {
    auto recording = std::make_unique<LateRecording>(queue, tasks.size());
    std::vector<bool> is_taken(tasks.size());
    const std::function<void(size_t)> take = [&](size_t task) {
      if (is_taken[task]) return;
      is_taken[task] = true;
      std::ranges::for_each(std::views::reverse(tasks[task].after), take);
      recording->add(task, tasks[task].queue);
    };
    for (size_t task = tasks.size(); task-- > 0;) take(task);
    return recording;
  }

  std::unique_ptr<Stream> inner;
  size_t slice_limit;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

class LateKernel final : public Kernel {
 public:
  explicit LateKernel(std::unique_ptr<Kernel> inner) : inner_(std::move(inner)) {}

  void prepare(std::span<const Tensor> saved) override { inner_->prepare(saved); }

  Launch bind(const Call& call, Stream& any_stream) const override {
    auto& stream = dynamic_cast<LateStream&>(any_stream);
    const auto launch = std::make_shared<Launch>(inner_->bind(call, *stream.inner));
    return {
        [launch, &stream, count = call.in.size() + call.out.size()](const Buffers& buffers) {
          stream.queue->waiting.emplace_back([=, pointers = std::vector(buffers.pointers, buffers.pointers + count)] {
            launch->run({pointers.data(), buffers.input_count, buffers.scratch});
          });
        },
        launch->scratch_bytes};
  }

 private:
  std::unique_ptr<Kernel> inner_;
};

class LateDevice final : public Device {
 public:
  explicit LateDevice(size_t slice_bytes) : slice_bytes_(slice_bytes) {}

  std::string name() const override { return "late " + cpu_->name(); }
  bool shares_host_memory() const override { return false; }
  bool multiplies_in(DType /*half*/) const override { return false; }
  int stream_count() const override { return 3; }
  bool accepts(const Node& node) const override { return cpu_->accepts(node); }
  std::unique_ptr<Kernel> compile(const Node& node) const override {
    return std::make_unique<LateKernel>(cpu_->compile(node));
  }
  std::shared_ptr<std::byte> upload(const Tensor& constant) const override { return cpu_->upload(constant); }
  std::unique_ptr<Stream> open_stream(int threads) const override {
    return std::make_unique<LateStream>(cpu_->open_stream(threads), slice_bytes_);
  }

 private:
  std::unique_ptr<Device> cpu_ = cpu::open_device();
  size_t slice_bytes_;
};

}  // namespace

std::unique_ptr<Device> open_late_device(size_t slice_bytes) { return std::make_unique<LateDevice>(slice_bytes); }

}  // namespace cntk::test
