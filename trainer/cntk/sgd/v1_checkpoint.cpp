#include "sgd/v1_checkpoint.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/cntk_v1/cursor.h"
#include "sgd/files.h"

namespace cntk::sgd {

std::optional<Progress> read_cntk_checkpoint(const std::string& path) {
  if (!file_exists(path)) return std::nullopt;
  const MappedFile file(path);
  return with_context(path, [&]() -> std::optional<Progress> {
    v1::Cursor cursor(file.bytes());
    if (cursor.accept("BVersion")) {
      cursor.size();
      cursor.expect("EVersion");
    }
    if (!cursor.accept("BCKP")) return std::nullopt;
    cursor.expect("BLearnRate");
    return Progress{
        .samples = cursor.size(), .rate = cursor.number<double>(), .previous_criterion = cursor.number<double>()};
  });
}

}  // namespace cntk::sgd
