// The C functions for sessions and states.
#include "api/decoder_session.h"
#include "base/stopwatch.h"
#include "c/handles.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the C header's
struct cntk_session {
  cntk::Session session;
  cntk::CallersLog log;
  std::vector<cntk::StepTime> times;
  cntk_node_time time;
  std::unique_ptr<cntk::DecoderSession> decoder;
};

struct cntk_state {
  cntk::State state;
  std::string saved;
};
// NOLINTEND(readability-identifier-naming)

namespace cntk {
namespace {

bool is_gpu(cntk_memory memory) {
  if (memory != CNTK_MEMORY_HOST && memory != CNTK_MEMORY_GPU)
    fail("{} is not a kind of memory", static_cast<int>(memory));
  return memory == CNTK_MEMORY_GPU;
}

TensorView view_of(const cntk_tensor* data, const Port& port) {
  const cntk_tensor all = complete(&required(data, "data"));
  if (all.rank > 0) required(all.shape, "shape");
  const DType type = dtype_of(all.type, port.type.dtype);
  const size_t starts = all.sequence_starts == nullptr ? 0 : all.sequence_count + 1;
  return {type,           all.values,  {all.shape, all.rank}, {all.sequence_starts, starts},
          all.row_starts, all.columns, is_gpu(all.memory)};
}

/// Gives `work` the kind of session whose ports the caller sees.
template <class Work>
auto with_ports(cntk_session* handle, const Work& work) {
  return required(handle, "session").decoder ? work(*handle->decoder) : work(handle->session);
}

void refuse_decoder(const Session& session) {
  if (session.model().decoder() != nullptr)
    refuse("a decoder that streams runs only by cntk_session_run() and cntk_session_continue()");
}

/// For work that runs the model. The log hears of each call that was slow because its sizes were new.
template <class Work>
cntk_status running(cntk_session* handle, const Work& work) {
  return guarded([&] {
    Session& session = required(handle, "session").session;
    if (handle->log.callback == nullptr) return work(session);
    const Stopwatch timer;
    const int64_t before = session.preparations();
    work(session);
    if (session.preparations() != before)
      handle->log(CNTK_LOG_INFO, format("prepared for new sizes, in a call of {:.2f} ms", timer.milliseconds()));
  });
}

}  // namespace
}  // namespace cntk

using cntk::complete;
using cntk::guarded;
using cntk::required;
using cntk::running;
using cntk::Session;
using cntk::with_ports;

cntk_status cntk_session_create(const cntk_model* model, const cntk_session_options* options, cntk_session** session) {
  return guarded([&] {
    required(session, "session") = nullptr;
    const cntk_session_options all = complete(options);
    *session = new cntk_session{{required(model, "model").model, all.threads, all.profile != 0}, model->log};
    if (const cntk::Decoder* decoder = model->model->decoder())
      (*session)->decoder = std::make_unique<cntk::DecoderSession>(*decoder, (*session)->session);
  });
}

void cntk_session_free(cntk_session* session) { cntk::free_handle(session); }

cntk_status cntk_session_set_input(cntk_session* session, size_t index, const cntk_tensor* data) {
  return guarded(
      [&] { with_ports(session, [&](auto& own) { own.set_input(index, cntk::view_of(data, own.input(index))); }); });
}

cntk_status cntk_session_unset_input(cntk_session* session, size_t index) {
  return guarded([&] { with_ports(session, [&](auto& own) { own.unset_input(index); }); });
}

cntk_status cntk_session_run(cntk_session* session) {
  return running(session, [&](Session&) { with_ports(session, [](auto& own) { own.run(); }); });
}

cntk_status cntk_session_get_output(cntk_session* session, size_t index, cntk_tensor* data) {
  return guarded([&] {
    cntk::give(cntk::public_tensor(with_ports(session, [&](auto& own) { return own.output(index); })),
               required(data, "data"));
  });
}

const cntk_node_time* cntk_session_node_time(cntk_session* session, size_t index) {
  if (guarded([&] {
        cntk_session& own = required(session, "session");
        own.times = own.session.profile();
      }) != CNTK_STATUS_OK ||
      index >= session->times.size())
    return nullptr;
  const cntk::StepTime& time = session->times[index];
  session->time = {time.label.c_str(), time.operation.c_str(), time.seconds, time.calls};
  return &session->time;
}

cntk_status cntk_session_set_output(cntk_session* session, size_t index, void* values, size_t size,
                                    cntk_memory memory) {
  return guarded(
      [&] { with_ports(session, [&](auto& own) { own.set_output(index, {values, size, cntk::is_gpu(memory)}); }); });
}

cntk_status cntk_session_enqueue(cntk_session* session, void* stream) {
  return running(session, [&](Session& own) {
    cntk::refuse_decoder(own);
    own.enqueue(stream);
  });
}

cntk_status cntk_session_wait(cntk_session* session) {
  return guarded([&] { required(session, "session").session.wait(); });
}

cntk_status cntk_session_prepare(cntk_session* session, const cntk_tensor* const* inputs, size_t count) {
  return running(session, [&](Session& own) {
    cntk::refuse_decoder(own);
    std::vector<cntk::TensorView> views;
    for (size_t i = 0; i < count; ++i) views.push_back(cntk::view_of((&required(inputs, "inputs"))[i], own.input(i)));
    own.prepare(views);
  });
}

cntk_status cntk_session_trim(cntk_session* session) {
  return guarded([&] { with_ports(session, [](auto& own) { own.trim(); }); });
}

void cntk_session_cancel(cntk_session* session) {
  if (session != nullptr) session->session.set_cancelled(true);
}

void cntk_session_resume(cntk_session* session) {
  if (session != nullptr) session->session.set_cancelled(false);
}

cntk_status cntk_state_create(const cntk_model* model, cntk_state** state) {
  return guarded([&] {
    required(state, "state") = nullptr;
    *state = new cntk_state{cntk::State(required(model, "model").model)};
  });
}

cntk_status cntk_state_copy(const cntk_state* state, cntk_state** copy) {
  return guarded([&] {
    required(copy, "copy") = nullptr;
    *copy = new cntk_state{required(state, "state").state};
  });
}

void cntk_state_reset(cntk_state* state) {
  const cntk::ForkGuard guard;
  if (state != nullptr) state->state.reset();
}

int64_t cntk_state_length(const cntk_state* state) { return state == nullptr ? 0 : state->state.length(); }

cntk_status cntk_state_truncate(cntk_state* state, int64_t length) {
  return guarded([&] { required(state, "state").state.truncate(length); });
}

void cntk_state_free(cntk_state* state) { cntk::free_handle(state); }

cntk_status cntk_state_save(cntk_state* state, const void** bytes, size_t* size) {
  return guarded([&] {
    cntk_state& own = required(state, "state");
    own.saved = own.state.save();
    required(bytes, "bytes") = own.saved.data();
    required(size, "size") = own.saved.size();
  });
}

cntk_status cntk_state_restore(cntk_state* state, const void* bytes, size_t size) {
  return guarded(
      [&] { required(state, "state").state.restore({&required(static_cast<const char*>(bytes), "bytes"), size}); });
}

cntk_status cntk_session_continue(cntk_session* session, cntk_state* const* states, size_t count) {
  return running(session, [&](Session&) {
    if (count == 0) cntk::fail("there are no states");
    std::vector<cntk::State*> given;
    for (cntk_state* state : std::span(&required(states, "states"), count))
      given.push_back(&required(state, "states").state);
    with_ports(session, [&](auto& own) { own.run(given); });
  });
}

cntk_status cntk_session_run_with_resets(cntk_session* session, const uint8_t* resets, size_t count) {
  return running(session, [&](Session& own) {
    cntk::refuse_decoder(own);
    own.run_with_resets({count == 0 ? nullptr : &required(resets, "resets"), count});
  });
}
