#include "formats/modest_integers.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk {

void expect_modest_integers(const Attributes& attributes, std::initializer_list<std::string_view> exempt) {
  for (const auto& [name, attribute] : attributes.entries()) {
    if (std::ranges::count(exempt, name) != 0) continue;
    std::span<const int64_t> numbers;
    if (const auto* one = std::get_if<int64_t>(&attribute)) numbers = {one, 1};
    if (const auto* many = std::get_if<Ints>(&attribute)) numbers = *many;
    for (const int64_t number : numbers) {
      if (number < INT32_MIN || number > INT32_MAX)
        fail("the attribute {} has the value {}, which is out of range", quote(name), number);
    }
  }
}

}  // namespace cntk
