#include "chain.h"

#include "base/error.h"

namespace cntk::cpu {

OneDnnChain::OneDnnChain(const dnnl::engine& engine, const OneDnnHost& host)
    : engine_(engine), threads_(host), stream_(dnnl::threadpool_interop::make_stream(engine, &threads_)) {
  // oneDNN divides the work when it makes a primitive. The setting belongs to the calling thread.
  dnnl_threadpool_interop_set_max_concurrency(host.threads);
}

dnnl::primitive_attr OneDnnChain::attributes() {
  dnnl::primitive_attr made;
  made.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Otherwise an environment variable, meant for another part of the process, could lower the precision.
  made.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return made;
}

OneDnnChain::Memory OneDnnChain::buffer(size_t position, const Memory::desc& layout) {
  return in_buffers_.emplace_back(Memory(layout, engine_, DNNL_MEMORY_NONE), position).first;
}

OneDnnChain::Memory OneDnnChain::scratch(const Memory::desc& layout) {
  constexpr int64_t kAlignment = 256;
  in_scratch_.emplace_back(Memory(layout, engine_, DNNL_MEMORY_NONE), scratch_bytes_);
  scratch_bytes_ += round_up(static_cast<int64_t>(layout.get_size()), kAlignment);
  return in_scratch_.back().first;
}

void OneDnnChain::add(const dnnl::primitive_desc_base& description, Arguments arguments) {
  arguments.emplace_back(DNNL_ARG_SCRATCHPAD, scratch(description.scratchpad_desc()));
  Primitive& step = primitives_.emplace_back(dnnl::primitive(description.get()), std::move(arguments));
  for (const auto& [role, memory] : step.memories) step.handles.push_back({role, memory.get()});
}

void OneDnnChain::add_reorder(const Memory& from, const Memory& to) {
  add(dnnl::reorder::primitive_desc(from, to, attributes()), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

Launch OneDnnChain::launch(const std::shared_ptr<OneDnnChain>& chain) {
  return {[chain](const Buffers& buffers) { chain->run(buffers); }, chain->scratch_bytes_};
}

void OneDnnChain::run(const Buffers& buffers) {
  for (const auto& [memory, position] : in_buffers_)
    dnnl_memory_set_data_handle(memory.get(), buffers.pointers[position]);
  for (const auto& [memory, offset] : in_scratch_)
    dnnl_memory_set_data_handle(memory.get(), static_cast<std::byte*>(buffers.scratch) + offset);
  for (const auto& [primitive, memories, handles] : primitives_) {
    const dnnl_status_t status =
        dnnl_primitive_execute(primitive.get(), stream_.get(), static_cast<int>(handles.size()), handles.data());
    if (status == dnnl_out_of_memory) throw std::bad_alloc();
    if (status != dnnl_success) fail_device("oneDNN failed with status {}", static_cast<int>(status));
  }
}

}  // namespace cntk::cpu
