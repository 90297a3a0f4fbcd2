#include "exec/step_loop.h"

#include "ops/checks.h"
#include "ops/offsets.h"
#include "ops/scan.h"

namespace cntk {
namespace {

class StepLoop {
 public:
  StepLoop(const Call& call, Executor& body, Stream& stream)
      : body_(&body),
        stream_(&stream),
        sizes_(call.sizes),
        batch_(call.in[1][0]),
        states_(call.attributes().integer("states")),
        scanned_end_(states_ + call.attributes().integer("scanned")),
        input_count_(call.in.size() - Scan::kScheduleInputs) {
    body.disable_replay();
    for (size_t i = Scan::kScheduleInputs; i < Scan::kScheduleInputs + scanned_end_; ++i) {
      input_row_bytes_.push_back(AxisSplit(call.in[i], 0).inner * size_of(call.input_type(i)));
    }
    for (size_t i = 0; i < call.out.size(); ++i) {
      output_row_bytes_.push_back(AxisSplit(call.out[i], 0).inner * size_of(call.output_type(i)));
    }
  }

  void operator()(const Buffers& buffers) {
    const Offsets offsets{buffers.in<int64_t>(0), batch_};
    const auto* order = buffers.in<int64_t>(1);
    int64_t rows = batch_;
    for (int64_t step = 0, first_row = 0, previous_row = 0;; ++step) {
      while (rows > 0 && offsets.length(order[rows - 1]) <= step) --rows;
      if (rows == 0) return;
      for (size_t i = 0; i < input_count_; ++i) {
        const auto* address = buffers.in<std::byte>(Scan::kScheduleInputs + i);
        if (i < states_ && step > 0) address = buffers.out<std::byte>(i) + previous_row * output_row_bytes_[i];
        if (i >= states_ && i < scanned_end_) address += first_row * input_row_bytes_[i];
        body_->set_input(i, address);
      }
      sizes_.set(kRows, rows);
      body_->run(sizes_);
      for (size_t i = 0; i < output_row_bytes_.size(); ++i) {
        stream_->copy(buffers.out<std::byte>(i) + first_row * output_row_bytes_[i], body_->output(states_ + i),
                      rows * output_row_bytes_[i]);
      }
      previous_row = std::exchange(first_row, first_row + rows);
    }
  }

 private:
  Executor* body_;
  Stream* stream_;
  Sizes sizes_;
  int64_t batch_;
  size_t states_;
  size_t scanned_end_;
  size_t input_count_;
  std::vector<size_t> input_row_bytes_;
  std::vector<size_t> output_row_bytes_;
};

}  // namespace

Launch step_loop_launch(const Call& call, Executor& body, Stream& stream) { return {StepLoop(call, body, stream)}; }

}  // namespace cntk
