// What every exported C function needs. No exception leaves guarded().
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "api/feed.h"
#include "base/error.h"
#include "base/exhaustion.h"
#include "base/fork_guard.h"
#include "cntk/eval.h"
#include "exec/device.h"

namespace cntk {

inline thread_local const char* last_error = "";

inline cntk_status report(cntk_status status, const char* prefix, const char* message) noexcept {
  thread_local std::string last_message;  // MinGW can't link an inline one that has a constructor.
  try {
    last_error = last_message.assign(prefix).append(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

template <class Work>
cntk_status guarded(const Work& work) noexcept {
  const ForkGuard guard;
  try {
    work();
    return CNTK_STATUS_OK;
  } catch (const Error& error) {
    constexpr std::array kStatuses{CNTK_STATUS_INVALID, CNTK_STATUS_UNSUPPORTED, CNTK_STATUS_DEVICE};
    return report(kStatuses[static_cast<size_t>(error.kind())], "", error.what());
  } catch (const Cancelled& cancelled) {
    return report(CNTK_STATUS_CANCELLED, "", cancelled.what());
  } catch (const std::exception& error) {
    if (const char* message = exhaustion_message(error)) return report(CNTK_STATUS_OUT_OF_MEMORY, "", message);
    return report(CNTK_STATUS_INTERNAL, "internal error: ", error.what());
  } catch (...) {
    return report(CNTK_STATUS_INTERNAL, "internal error: ", "an exception of an unknown type");
  }
}

template <class Handle>
void free_handle(Handle* handle) noexcept {
  const ForkGuard guard;
  delete handle;
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("the argument '{}' is null", name);
  return *pointer;
}

inline std::vector<std::string> texts_of(const char* const* texts, size_t count, std::string_view name) {
  std::vector<std::string> all;
  while (all.size() < count) all.emplace_back(&required((&required(texts, name))[all.size()], name));
  return all;
}

/// A caller's structure, which may be that of an earlier or a later release.
template <class T>
T complete(const T* given) {
  T all{};
  if (given == nullptr) return all;
  if (given->struct_size < sizeof given->struct_size) fail("struct_size has not been set");
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->struct_size);
  if (bytes.find_first_not_of('\0', sizeof all) != std::string_view::npos)
    refuse("a field of a later release has been set");
  std::memcpy(&all, given, std::min(bytes.size(), sizeof all));
  return all;
}

/// Fills as much of a caller's structure as its release has.
template <class T>
void give(T all, T& theirs) {
  if (theirs.struct_size < sizeof theirs.struct_size) fail("struct_size has not been set");
  all.struct_size = theirs.struct_size;
  std::memcpy(&theirs, &all, std::min(theirs.struct_size, sizeof all));
}

inline DType dtype_of(cntk_type type, DType fallback) {
  if (type < CNTK_TYPE_DEFAULT || type > CNTK_TYPE_UINT64) fail("{} is not a type", static_cast<int>(type));
  return type == CNTK_TYPE_DEFAULT ? fallback : static_cast<DType>(type - 1);
}

constexpr cntk_type public_type(DType dtype) { return static_cast<cntk_type>(static_cast<int>(dtype) + 1); }
static_assert(public_type(DType::f32) == CNTK_TYPE_FLOAT32 && public_type(DType::i64) == CNTK_TYPE_INT64 &&
              public_type(DType::boolean) == CNTK_TYPE_BOOL && public_type(kLastDType) == CNTK_TYPE_UINT64);

/// Of dense data.
inline cntk_tensor public_tensor(const TensorView& view) {
  return {sizeof(cntk_tensor),
          view.values,
          view.shape.data(),
          view.shape.size(),
          public_type(view.dtype),
          view.sequence_starts.empty() ? nullptr : view.sequence_starts.data(),
          std::max<size_t>(view.sequence_starts.size(), 1) - 1,
          nullptr,
          nullptr,
          view.on_gpu ? CNTK_MEMORY_GPU : CNTK_MEMORY_HOST};
}

}  // namespace cntk
