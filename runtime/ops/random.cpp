#include "ops/random.h"

#include "graph/operation.h"
#include "ops/portable/random.h"

namespace cntk {
namespace {

PortableKernel portable_random(const Call& call) {
  const portable::RandomUniform kernel{static_cast<uint64_t>(call.attributes().integer("seed"))};
  return for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<int64_t, T>("RandomUniform", kernel, element_count(call.out[0]), 32);
  });
}

}  // namespace

const Operation op::random_uniform{
    .name = "RandomUniform",
    .summary = "Random numbers, the same on every device",
    .attributes = "dtype shape seed",
    .infer = [](const Attributes& a, const Types&) { return Types{{a.dtype("dtype"), a.shape("shape")}}; },
    .portable = portable_random};

Value random_uniform(const Value& call, const Type& type, int64_t seed) {
  return apply(op::random_uniform, {call}, {{"dtype", type.dtype}, {"shape", type.shape}, {"seed", seed}});
}

}  // namespace cntk
