#include "api/session.h"

#include <algorithm>
#include <bit>

#include "base/budget.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "exec/foresight.h"

namespace cntk {
namespace {

/// It has no early exit, so that it is vectorised.
bool are_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t found = 0;
  for (const float value : values)
    found |= static_cast<uint32_t>((std::bit_cast<uint32_t>(value) & kExponent) == kExponent);
  return found == 0;
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, int threads, bool profile)
    : model_(std::move(model)),
      profiles_(profile),
      feeds_(model_->description().inputs.size()),
      output_extents_(model_->description().outputs.size()),
      destinations_(output_extents_.size()) {
  constexpr int kMostThreads = 1024;
  if (threads < 0 || threads > kMostThreads) fail("a session can't have {} threads", threads);
  // Threads beyond the cores would spin at barriers while those that they wait for stand still.
  stream_ = model_->device().open_stream(threads_for(threads));
  if (CachePool* pool = model_->caches()) caches_ = std::make_unique<CacheCarrier>(*pool, model_->device(), *stream_);
}

Session::~Session() {
  // Other sessions may take over the blocks of its cache.
  try {
    if (caches_) wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to hear of it
  }
}

void Session::set_input(size_t index, const TensorView& data) {
  const Port& port = model_->input(index);
  if (index >= feeds_.size()) feeds_.resize(index + 1);
  has_outputs_ = false;
  stream_->activate();
  // The GPU may yet read the last sequence starts, or the last past.
  if (is_pending_ && (port.layout == Layout::sequence || feeds_[index].cache)) wait();
  try {
    feeds_[index].assign(port, data, model_->takes_sparse(index, data.row_starts != nullptr), model_->device(),
                         *stream_);
  } catch (Error& error) {
    error.add_context("input " + quote(port.name));
    throw;
  }
}

void Session::set_past(size_t index, std::span<const int64_t> shape, std::shared_ptr<const CacheBlock> block) {
  const Port& port = model_->input(index);
  has_outputs_ = false;
  wait();
  try {
    feeds_[index].assign_past(port, shape, std::move(block));
  } catch (Error& error) {
    error.add_context("input " + quote(port.name));
    throw;
  }
}

void Session::unset_input(size_t index) {
  model_->input(index);
  has_outputs_ = false;
  if (index < feeds_.size()) feeds_[index].is_set = false;
}

void Session::set_output(size_t index, const OutputBuffer& destination) {
  if (index >= destinations_.size()) fail("there is no output {}; the model has {}", index, destinations_.size());
  const Port& port = model_->description().outputs[index];
  if (destination.values != nullptr) {
    with_context("output " + quote(port.name), [&] {
      if (reinterpret_cast<uintptr_t>(destination.values) % size_of(port.type.dtype) != 0)
        fail("the buffer is not aligned for {}", name_of(port.type.dtype));
      stream_->activate();
      if (destination.on_gpu) check_on_gpu(destination.values, model_->device(), *stream_);
    });
  }
  has_outputs_ = false;
  destinations_[index] = destination.values == nullptr ? OutputBuffer{} : destination;
}

void Session::choose_variant(const onnx::CallSizes& call) {
  constexpr size_t kMostRunners = 8;
  const std::shared_ptr<const Variant> variant = model_->variant_for(feeds_, call);
  auto found = std::ranges::find(runners_, variant, &Runner::variant);
  if (found == runners_.end()) {
    found = runners_.insert(found, {variant, std::make_unique<Executor>(variant->program, *stream_)});
    found->executor->set_profiling(profiles_);
  }
  runners_.splice(runners_.begin(), runners_, found);
  runner_ = &runners_.front();
  if (runners_.size() > kMostRunners) {
    stream_->synchronize();
    runners_.pop_back();
  }
  downloads_.resize(std::max(downloads_.size(), variant->description.graph.outputs.size()));
  sizes_.clear();
  variant->signature.bind(feeds_, sizes_);
}

bool Session::choose_again(onnx::CallSizes& call, std::vector<std::shared_ptr<const Variant>>& tried) {
  constexpr size_t kMostAttempts = 32;
  if (!model_->can_retranslate()) return false;
  const Variant& failed = *tried.emplace_back(runner_->variant);
  if (const Assumption* broken = failed.signature.find_broken(sizes_, call.measured)) {
    choose_variant(call);
    if (tried.size() == kMostAttempts || std::ranges::count(tried, runner_->variant) != 0)
      refuse("in only some steps of a loop {}, and a rank depends on that, which is not supported", broken->claim);
    return true;
  }
  // Symbols can't say all that numbers can, so sizes that a graph rejects get a translation of their own.
  if (std::exchange(call.is_exact, true) || !failed.signature.has_open_sizes()) return false;
  try {
    check_sizes(failed.description.graph, sizes_);
    return false;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the run's own
  }
  try {
    choose_variant(call);
  } catch (const Error&) {
    return false;
  }
  return runner_->variant.get() != &failed;
}

void Session::bind_inputs() {
  const ModelGraph& model = runner_->variant->description;
  Executor& executor = *runner_->executor;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Feed& feed = feeds_[runner_->variant->signature.place_of(i)];
    if (port.layout == Layout::sequence) {
      const size_t first = std::ranges::find(model.inputs, port.offsets, &Port::offsets) - model.inputs.begin();
      if (!std::ranges::equal(feed.sequence_starts, feeds_[first].sequence_starts)) {
        fail("the inputs {} and {} share a sequence axis, but their sequences differ in length",
             quote(model.inputs[first].name), quote(port.name));
      }
      if (first == i) executor.set_input(port.offsets, feed.sequence_starts.data());
    }
    feed.values.refresh(*stream_);
    executor.set_input(port.position, feed.values.address());
    if (!feed.is_sparse) continue;
    executor.set_input(port.sparse_starts, feed.row_starts.address());
    executor.set_input(port.sparse_indices, feed.columns.address());
  }
  if (model.call_counter < 0) return;
  ++calls_;
  call_number_.assign(&calls_, sizeof calls_, model_->device(), *stream_);
  executor.set_input(model.call_counter, call_number_.address());
}

void Session::feed_states(std::span<State* const> states) {
  const ModelGraph& model = runner_->variant->description;
  if (!states.empty() && !model_->obstacle_to_streaming.empty()) fail("{}", model_->obstacle_to_streaming);
  check_states(states, *model_);
  if (model.continues >= 0 && sizes_.has(kBatch))
    carrier_.feed(states, sizes_.get(kBatch), *model_, model, *runner_->executor, *stream_);
}

void Session::feed_caches() {
  const Variant& variant = *runner_->variant;
  if (!variant.cache && !cache_rows_.empty())
    refuse("at these sizes, the model's attention can't read its cache in place");
  if (!cache_rows_.empty()) return caches_->feed(*variant.cache, cache_rows_, *runner_->executor);
  if (variant.cache) return caches_->feed(*variant.cache, feeds_, sizes_, shows_presents_, *runner_->executor);
  const std::vector<CacheLayout::Part>& parts = model_->caches()->layout().parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (const Feed& feed = feeds_[parts[i].past]; feed.cache)
      runner_->executor->set_input(variant.description.inputs[parts[i].past].position, caches_->past(i, feed));
  }
}

std::span<const int64_t> Session::cache_starts() {
  const CacheLayout& layout = *runner_->variant->cache;
  if (layout.starts < 0) return {};
  return {static_cast<const int64_t*>(download(layout.starts)), bytes_of(layout.starts) / sizeof(int64_t)};
}

int Session::present_at(int position) const {
  const std::vector<int>& parts = runner_->variant->presents;
  return parts.empty() ? -1 : parts[position];
}

const void* Session::result(int position) {
  const int part = present_at(position);
  return part < 0 ? runner_->executor->output(position) : caches_->present(part);
}

size_t Session::bytes_of(int position) const {
  const Variant& variant = *runner_->variant;
  const int part = present_at(position);
  const Type& type = part < 0 ? variant.description.graph.outputs[position].type()
                              : variant.description.outputs[variant.cache->parts[part].present].type;
  size_t bytes = size_of(type.dtype);
  for (const Dim& dim : type.shape) bytes *= dim.evaluate(sizes_);
  return bytes;
}

bool Session::is_on_gpu(int position) const {
  const Program& program = runner_->variant->program;
  return !model_->device().shares_host_memory() && program.slots[program.outputs[position]].place == Place::device;
}

void Session::offer_destinations() {
  for (size_t i = 0; i < destinations_.size(); ++i) {
    const auto& [values, bytes, on_gpu, is_offer] = destinations_[i];
    const int position = runner_->variant->description.outputs[i].position;
    if (present_at(position) >= 0) continue;
    const bool suits =
        on_gpu ? is_on_gpu(position) && is_aligned_for_gpu(values) : model_->device().shares_host_memory();
    runner_->executor->set_output(position,
                                  suits ? std::span(static_cast<std::byte*>(values), bytes) : std::span<std::byte>());
  }
}

void Session::fill_destinations() {
  for (size_t i = 0; i < destinations_.size(); ++i) {
    const OutputBuffer& destination = destinations_[i];
    const Port& port = runner_->variant->description.outputs[i];
    if (destination.values == nullptr || destination.values == runner_->executor->output(port.position)) continue;
    if (destination.is_offer) {
      destinations_[i] = {};
      continue;
    }
    const size_t bytes = bytes_of(port.position);
    if (bytes > destination.bytes)
      fail("the output {} needs {} bytes, but its buffer has {}", quote(port.name), bytes, destination.bytes);
    stream_->copy(destination.values, result(port.position), bytes);
  }
}

void Session::attempt(std::span<State* const> states) {
  if (caches_) wait();  // The last run's block is given back.
  is_pending_ = true;
  for (Download& download : downloads_) download.is_queued = false;
  int64_t input_bytes = 0;
  for (size_t i = 0; i < feeds_.size(); ++i)
    input_bytes += feeds_[i].entries * static_cast<int64_t>(size_of(model_->input(i).type.dtype));
  const Budget budget(Budget::for_call(model_->stored_bytes.value_or(Budget::kAny), input_bytes));
  try {
    bind_inputs();
    feed_states(states);
    if (caches_) feed_caches();
    offer_destinations();
    if (const Variant& variant = *runner_->variant; !variant.has_run && !variant.has_run.exchange(true))
      compile_for_any_sizes(variant.program, sizes_, *stream_);
    runner_->executor->set_records_soon(is_preparing_);
    runner_->executor->run(sizes_);
    if (runner_->variant->cache && cache_rows_.empty()) caches_->collect(cache_starts());
    fill_destinations();
    carrier_.collect(states, runner_->variant->description, *runner_->executor, *stream_);
  } catch (...) {
    wait();  // The caller may free its buffers as soon as it hears of the failure.
    throw;
  }
}

void Session::queue(std::span<State* const> states) {
  has_outputs_ = false;
  const std::vector<Port>& required = model_->description().inputs;
  for (size_t i = 0; i < required.size(); ++i) {
    if (!feeds_[i].is_set) fail("the input {} has not been set", quote(required[i].name));
  }
  onnx::CallSizes call;
  sizes_.clear();
  if (runner_ == nullptr || !runner_->variant->signature.bind(feeds_, sizes_)) choose_variant(call);
  for (std::vector<std::shared_ptr<const Variant>> tried;;) {
    try {
      return attempt(states);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::device || !choose_again(call, tried)) throw;
    }
  }
}

void Session::run(std::span<State* const> states) {
  stream_->activate();
  queue(states);
  const int outputs = static_cast<int>(runner_->variant->description.graph.outputs.size());
  for (int position = 0; position < outputs; ++position) {
    if (std::exchange(downloads_[position].is_wanted, false) && present_at(position) < 0) queue_download(position);
  }
  wait();
  carrier_.commit(states);
  has_outputs_ = true;
}

void Session::run_on(std::span<const portable::CacheRow> rows) {
  cache_rows_ = rows;
  const std::shared_ptr<void> forget(nullptr, [this](void*) { cache_rows_ = {}; });
  run();
  if (const std::span starts = cache_starts();
      !starts.empty() && !std::ranges::equal(starts, rows, {}, {}, &portable::CacheRow::start)) {
    has_outputs_ = false;
    refuse("the model does not write new tokens right after the past, so it can't stream");
  }
}

std::shared_ptr<const CacheBlock> Session::shown_presents() const {
  return has_outputs_ && runner_->variant->cache && shows_presents_ ? caches_->block() : nullptr;
}

void Session::run_with_resets(std::span<const uint8_t> resets) {
  has_outputs_ = false;
  if (model_->description().carried.empty()) {
    if (!model_->obstacle_to_streaming.empty() && std::ranges::count(resets, 0) != 0)
      refuse("a sequence goes on from an earlier call, but {}", model_->obstacle_to_streaming);
    return run();
  }
  if (resets.empty()) fail("there are no reset flags");
  std::vector<State> states;
  for (const uint8_t reset : resets) {
    const bool goes_on = reset == 0 && states.size() < own_states_.size();
    states.push_back(goes_on ? own_states_[states.size()] : State(model_));
  }
  std::vector<State*> pointers;
  for (State& state : states) pointers.push_back(&state);
  run(pointers);
  own_states_ = std::move(states);
}

void Session::enqueue(void* foreign_stream) {
  stream_->activate();
  stream_->follow(foreign_stream);
  queue({});
  stream_->lead(foreign_stream);
  has_outputs_ = true;
}

void Session::wait() {
  if (!std::exchange(is_pending_, false)) return;
  const bool had_outputs = std::exchange(has_outputs_, false);
  stream_->synchronize();
  has_outputs_ = had_outputs;
}

void Session::prepare(std::span<const TensorView> inputs) {
  const size_t required = model_->description().inputs.size();
  if (inputs.size() != required) fail("the model has {} inputs, not {}", required, inputs.size());
  const std::shared_ptr<void> leave_no_trace(nullptr, [this, calls = calls_, kept = destinations_](void*) mutable {
    for (Feed& feed : feeds_) feed.is_set = false;
    has_outputs_ = is_preparing_ = false;
    calls_ = calls;
    destinations_.swap(kept);
  });
  is_preparing_ = true;
  std::ranges::fill(destinations_, OutputBuffer{});
  for (size_t i = 0; i < inputs.size(); ++i)
    set_input(i, feeds_[i].stand_in(model_->description().inputs[i], inputs[i]));
  run();
  if (stream_->can_record()) run();
  for (size_t i = 0; i < destinations_.size(); ++i) download(runner_->variant->description.outputs[i].position);
}

void Session::trim() {
  stream_->activate();
  wait();
  has_outputs_ = false;
  runners_.clear();
  runner_ = nullptr;
  stream_->trim();
  for (Feed& feed : feeds_) feed = {};
  for (Download& download : downloads_) download = {};
  carrier_ = {};
  if (!caches_) return;
  caches_ = std::make_unique<CacheCarrier>(*model_->caches(), model_->device(), *stream_);
  model_->caches()->trim();
}

int64_t Session::preparations() const {
  int64_t count = 0;
  for (const Runner& runner : runners_) count += runner.executor->preparations();
  return count;
}

void Session::queue_download(int position) {
  Download& download = downloads_[position];
  if (download.is_queued || !is_on_gpu(position)) return;
  const size_t bytes = bytes_of(position);
  download.memory.reserve(bytes, Place::host, *stream_);
  stream_->copy(download.memory.data(), result(position), bytes);
  download.is_queued = true;
}

const void* Session::download(int position) {
  if (!is_on_gpu(position)) return result(position);
  Download& download = downloads_[position];
  download.is_wanted = true;
  if (!download.is_queued) {
    queue_download(position);
    stream_->synchronize();
  }
  return download.memory.data();
}

TensorView Session::output(size_t index) {
  if (index >= output_extents_.size()) fail("there is no output {}; the model has {}", index, output_extents_.size());
  if (!has_outputs_) fail("there are no outputs: the session has not run since its inputs were set");
  stream_->activate();
  const ModelGraph& model = runner_->variant->description;
  const Port& port = model.outputs[index];
  Extents& extents = output_extents_[index];
  extents.resize(port.type.shape.size());
  std::ranges::transform(port.type.shape, extents.begin(), [&](const Dim& dim) { return dim.evaluate(sizes_); });
  const OutputBuffer& destination = destinations_[index];
  if (!destination.on_gpu) wait();
  TensorView view{port.type.dtype, destination.values != nullptr ? destination.values : download(port.position),
                  extents};
  view.on_gpu = destination.on_gpu;
  if (model_->precision() == DType::f16 && view.dtype == DType::f32 && !view.on_gpu) {
    const std::span values(static_cast<const float*>(view.values), element_count(extents));
    if (!are_finite(values)) runner_->executor->find_overflow(sizes_);
  }
  if (port.layout == Layout::sequence) {
    view.sequence_starts = std::span(static_cast<const int64_t*>(download(port.offsets)),
                                     model.graph.outputs[port.offsets].dim(0).evaluate(sizes_));
  }
  return view;
}

std::vector<StepTime> Session::profile() const {
  std::vector<StepTime> times;
  for (const Runner& runner : runners_) std::ranges::copy(runner.executor->profile(), std::back_inserter(times));
  std::ranges::stable_sort(times, std::greater{}, &StepTime::seconds);
  return times;
}

}  // namespace cntk
