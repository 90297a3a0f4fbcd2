#include "formats/producer.h"

#include "onnx.pb.h"

namespace cntk {

std::string producer_of(const ModelSource& source) { return source.onnx ? source.onnx->producer() : "CNTK"; }

}  // namespace cntk
