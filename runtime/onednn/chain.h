#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "cpu/onednn_module.h"

namespace cntk::cpu {

/// oneDNN primitives that run one after another on a session's threads. Make it before describing any of them.
class OneDnnChain {
 public:
  using Memory = dnnl::memory;
  using Arguments = std::vector<std::pair<int, Memory>>;

  OneDnnChain(const dnnl::engine& engine, const OneDnnHost& host);

  /// What each primitive must be described with.
  static dnnl::primitive_attr attributes();
  const dnnl::engine& engine() const { return engine_; }
  dnnl::stream& stream() { return stream_; }

  /// These get their addresses when the chain runs: one of the call's buffers, or a part of its scratch memory.
  Memory buffer(size_t position, const Memory::desc& layout);
  Memory scratch(const Memory::desc& layout);

  void add(const dnnl::primitive_desc_base& description, Arguments arguments);
  void add_reorder(const Memory& from, const Memory& to);
  bool is_empty() const { return primitives_.empty(); }

  static Launch launch(const std::shared_ptr<OneDnnChain>& chain);

 private:
  /// Lends the threads to oneDNN.
  class Threads final : public dnnl::threadpool_interop::threadpool_iface {
   public:
    explicit Threads(OneDnnHost host) : host_(std::move(host)) {}

    int get_num_threads() const override { return host_.threads; }
    bool get_in_parallel() const override { return host_.is_in_parallel(); }
    uint64_t get_flags() const override { return 0; }
    void wait() override {}
    void parallel_for(int count, const std::function<void(int, int)>& job) override { host_.parallel_for(count, job); }

   private:
    OneDnnHost host_;
  };

  struct Primitive {
    dnnl::primitive primitive;
    Arguments memories;
    std::vector<dnnl_exec_arg_t> handles;
  };

  void run(const Buffers& buffers);

  dnnl::engine engine_;
  Threads threads_;
  dnnl::stream stream_;
  std::vector<Primitive> primitives_;
  std::vector<std::pair<Memory, size_t>> in_buffers_;  // with the position
  std::vector<std::pair<Memory, size_t>> in_scratch_;  // with the offset
  size_t scratch_bytes_ = 0;
};

}  // namespace cntk::cpu
