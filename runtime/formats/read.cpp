#include "formats/read.h"

#include "base/error.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk_v1/reader.h"
#include "formats/cntk_v2/reader.h"
#include "formats/onnx/reader.h"

namespace cntk {

ModelGraph read_model(std::string_view bytes, const Request& request) {
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with("version https://git-lfs")) fail("this is a Git LFS pointer, not a model; run 'git lfs pull'");
  if (v1::recognises(bytes)) return lower(v1::read(bytes), request);
  if (v2::recognises(bytes)) return lower(v2::read(bytes), request);
  if (onnx::recognises(bytes)) return onnx::read(bytes, request);
  fail("this is not a CNTK or ONNX model, or it is damaged");
}

}  // namespace cntk
