#include "distributed/world.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/file_system.h"
#include "base/fork.h"
#include "base/process.h"
#include "base/system.h"

namespace cntk::distributed {
namespace {

/// How long a thread that has nothing to wait for itself leaves MPI alone.
constexpr std::chrono::microseconds kPause{200};

int joined_at_depth = 0;

void add_halves(const void* from, void* to, int count) {
  constexpr int kRun = 1024;
  std::array<float, kRun> terms{};
  std::array<float, kRun> sums{};
  for (int first = 0; first < count; first += kRun) {
    const int run = std::min(kRun, count - first);
    uint16_t* place = static_cast<uint16_t*>(to) + first;
    convert(static_cast<const uint16_t*>(from) + first, DType::f16, 1, terms.data(), DType::f32, 1, run);
    convert(place, DType::f16, 1, sums.data(), DType::f32, 1, run);
    for (int i = 0; i < kRun; ++i) sums[i] += terms[i];
    convert(sums.data(), DType::f32, 1, place, DType::f16, 1, run);
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): we never set any
int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
}

// NOLINTEND(concurrency-mt-unsafe)

/// Empty if there is no such file.
std::string text_of(const std::string& path) {
  std::string text(1 << 16, '\0');
  const OpenFile file = open_file(path);
  text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
  return text;
}

/// Open MPI 5 does not pass its options on to the ranks, so they are looked for in the launcher's command.
bool launcher_has_option(std::initializer_list<std::string_view> options) {
  constexpr std::string_view kParent = "\nPPid:";
  const std::string status = text_of("/proc/self/status");
  const size_t place = status.find(kParent);
  if (place == std::string::npos) return false;
  const std::string command =
      text_of(format("/proc/{}/cmdline", std::strtol(&status[place + kParent.size()], nullptr, 10)));
  return std::ranges::any_of(options, [&](std::string_view option) { return command.find(option) != command.npos; });
}

/// Unless it is told how to place them, Open MPI confines each of one or two ranks to a single core.
bool is_bound_unasked() {
  const auto has_any = [](std::string_view prefix, std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      return environment_variable(format("{}{}", prefix, name).c_str()).has_value();
    });
  };
  const int ranks = number_in("OMPI_COMM_WORLD_SIZE");
  if (ranks < 1 || ranks > 2 ||
      has_any("OMPI_MCA_", {"hwloc_base_binding_policy", "hwloc_base_cpu_list", "hwloc_base_cpu_set",
                            "rmaps_base_mapping_policy", "rmaps_base_cpus_per_rank", "orte_rankfile"}) ||
      has_any("PRTE_MCA_", {"hwloc_default_binding_policy", "hwloc_default_cpu_list", "rmaps_default_mapping_policy"}))
    return false;
  return has_any("OMPI_MCA_", {"orte_bound_at_launch"}) ||
         (has_any("PRTE_", {"LAUNCHED"}) &&
          !launcher_has_option({"-bind-to", "-map-by", "-cpu-set", "-cpu-list", "-cpus-per-", "-rankfile"}));
}

int narrowed(int64_t count) {
  if (count > INT32_MAX) refuse("MPI can't send {} elements at once", count);
  return static_cast<int>(count);
}

}  // namespace

/// MPI moves data only while it is being called, so a thread calls it now and then while any is under way.
class World::Mpi {
 public:
  Mpi() : calls(*static_cast<const cntk_mpi_calls*>(open_module("mpi"))) {}
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi() = default;

  /// Returns its number.
  int64_t start(cntk_collective collective, const void* from, void* to, int count, std::shared_ptr<void> memory) {
    const std::scoped_lock lock(mutex);
    pending_.push_back({++started_, calls.start(collective, from, to, count), std::move(memory)});
    // Whoever gives no memory to keep is about to wait.
    if (pending_.back().memory) wakeup.notify_one();
    return started_;
  }

  /// For one; or with 0, for all.
  void wait(int64_t number) {
    constexpr std::chrono::milliseconds kEagerness{20};
    const auto begin = std::chrono::steady_clock::now();
    const std::scoped_lock lock(mutex);
    for (advance(); number == 0 ? !pending_.empty() : is_pending(number); advance()) {
      const bool is_long = std::chrono::steady_clock::now() - begin > kEagerness;
      is_long ? std::this_thread::sleep_for(kPause / 10) : std::this_thread::yield();
    }
    ended_.clear();
  }

  const cntk_mpi_calls& calls;
  std::mutex mutex;
  std::condition_variable_any wakeup;
  int windows = 0;

 private:
  struct Request {
    int64_t number;
    void* handle;
    std::shared_ptr<void> memory;
  };

  bool is_pending(int64_t number) const { return std::ranges::count(pending_, number, &Request::number) != 0; }

  void advance() {
    for (auto request = pending_.begin(); request != pending_.end();) {
      const auto tested = request++;
      if (calls.is_done(tested->handle) != 0) ended_.splice(ended_.end(), pending_, tested);
    }
  }

  void keep_moving(const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (wakeup.wait(lock, stop, [&] { return windows > 0 || !pending_.empty(); }) && !stop.stop_requested()) {
      pending_.empty() ? calls.poll() : advance();
      lock.unlock();
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
  }

  std::list<Request> pending_;
  std::list<Request> ended_;  // their memory may be a GPU's, so the caller's thread frees it
  int64_t started_ = 0;
  std::jthread mover_{[this](const std::stop_token& stop) { keep_moving(stop); }};
};

World::World() = default;
World::~World() {
  if (fork_depth() != joined_at_depth) std::ignore = mpi_.release();  // Its thread is the parent's.
}

int World::launched() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const int count = number_in(variable); count > 0) return count;
  }
  // A shell under srun is a step of one task, in which MPI may not start.
  const int tasks = number_in("SLURM_STEP_NUM_TASKS");
  return tasks > 1 ? tasks : 0;
}

void World::join() {
  const int expected = launched();
  if (is_bound_unasked()) take_cores_of_parent();
  auto mpi = std::make_unique<Mpi>();
  if (const char* failure = mpi->calls.join(add_halves, &rank_, &size_)) fail_device("{}", failure);
  mpi_ = std::move(mpi);
  joined_at_depth = fork_depth();
  if (size_ != expected) {
    fail("{} processes were started, but MPI finds {}; use the mpirun beside cntk-train, or srun --mpi=pmix", expected,
         size_);
  }
  look_at_neighbours();
}

void World::look_at_neighbours() {
  const std::vector<std::string> hosts = gather(host_name());
  using Cores = decltype(allowed_cores());
  const Cores own = allowed_cores();
  const Tensor all = gather(Tensor::copy_of(&own, DType::u8, {sizeof own}, DType::u8));
  for (int other = 0; other < size_; ++other) {
    if (other == rank_ || hosts[other] != hosts[rank_]) continue;
    local_rank_ += other < rank_ ? 1 : 0;
    sharing_cores_ += (own & all.data<Cores>()[other]).any() ? 1 : 0;
  }
}

void World::leave() {
  if (!mpi_) return;
  mpi_->wait(0);
  const cntk_mpi_calls& calls = mpi_->calls;
  mpi_.reset();
  calls.leave();
}

void World::abort(int status) {
  if (!mpi_) return;
  const std::scoped_lock lock(mpi_->mutex);
  mpi_->calls.abort(status);
}

std::function<void()> World::start(cntk_collective collective, const void* from, void* to, int64_t count,
                                   std::shared_ptr<void> memory) {
  return [this, number = mpi_->start(collective, from, to, narrowed(count), std::move(memory))] { mpi_->wait(number); };
}

std::vector<double> World::sum(std::vector<double> numbers) {
  if (!mpi_) return numbers;
  std::vector<double> sums(numbers.size());
  start(CNTK_SUM_DOUBLES, numbers.data(), sums.data(), std::ssize(sums))();
  return sums;
}

Tensor World::sum(const Tensor& tensor) {
  if (!mpi_) return tensor;
  const Tensor sums(tensor.dtype(), tensor.extents());
  start(tensor.dtype() == DType::f64 ? CNTK_SUM_DOUBLES : CNTK_SUM_FLOATS, tensor.data(), sums.data(), sums.size())();
  return sums;
}

void World::broadcast(const Tensor& tensor) {
  constexpr size_t kMostBytes = size_t{1} << 30U;
  for (size_t done = 0; mpi_ && done < tensor.bytes(); done += kMostBytes) {
    const auto count = static_cast<int64_t>(std::min(kMostBytes, tensor.bytes() - done));
    start(CNTK_BROADCAST, nullptr, tensor.data<std::byte>() + done, count)();
  }
}

Tensor World::gather(const Tensor& tensor) {
  Extents extents = tensor.extents();
  extents.insert(extents.begin(), size_);
  if (!mpi_) return tensor.reshaped(extents);
  const Tensor all(tensor.dtype(), extents);
  start(CNTK_ALL_GATHER, tensor.data(), all.data(), static_cast<int64_t>(tensor.bytes()))();
  return all;
}

std::vector<std::string> World::gather(const std::string& text) {
  const Ints lengths = gather(Tensor::of({std::ssize(text)})).to_ints();
  const Tensor padded = Tensor::filled(DType::u8, {std::ranges::max(lengths) + 1}, 0);
  std::ranges::copy(text, padded.data<char>());
  const Tensor all = gather(padded);
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) texts.emplace_back(all.data<char>() + rank * padded.size(), lengths[rank]);
  return texts;
}

World::Server::Server(World& world, DType dtype, int64_t count) : world_(&world), count_(count) {
  Mpi& mpi = *world.mpi_;
  const std::scoped_lock lock(mpi.mutex);
  window_ = mpi.calls.open_window((begin_of(world.rank() + 1) - begin_of(world.rank())) * size_of(dtype));
  ++mpi.windows;
  mpi.wakeup.notify_one();
}

Tensor World::Server::fetch_and_add(const Tensor& terms) const {
  const Tensor before(terms.dtype(), terms.extents());
  const std::scoped_lock lock(world_->mpi_->mutex);
  // Each begins with its own part, so that they don't all queue for the same one.
  for (int turn = 0; turn < world_->size(); ++turn) {
    const int rank = (world_->rank() + turn) % world_->size();
    const size_t offset = begin_of(rank) * size_of(terms.dtype());
    world_->mpi_->calls.fetch_and_add(window_, rank, terms.dtype() == DType::f64 ? 1 : 0,
                                      terms.data<std::byte>() + offset, before.data<std::byte>() + offset,
                                      narrowed(begin_of(rank + 1) - begin_of(rank)));
  }
  return before;
}

void World::Server::close() const {
  Mpi& mpi = *world_->mpi_;
  const std::scoped_lock lock(mpi.mutex);
  mpi.calls.close_window(window_);
  --mpi.windows;
}

World& world() {
  static World the_world;
  return the_world;
}

const void* open_module(std::string_view name) {
  try {
    // Open MPI's plug-ins look for its symbols among the global ones.
    return Library(format("libcntktrain_{}{}", name, kLibraryExtension), name == "mpi").find("cntk_calls_1");
  } catch (const Error& error) {
    fail_device("{}", error.what());
  }
}

}  // namespace cntk::distributed
