#include <stdexcept>

#include "datum.h"
#include "fuzz/targets.h"

namespace cntk::fuzz {

void try_dictionary(std::string_view bytes) {
  const library::Datum loaded = library::decode(bytes);
  const cntk_object handed_out(loaded);
  const std::string saved = library::encode(library::Datum::from(&handed_out.view));
  if (library::encode(library::decode(saved)) != saved) throw std::logic_error("saving has changed a dictionary");
}

}  // namespace cntk::fuzz
