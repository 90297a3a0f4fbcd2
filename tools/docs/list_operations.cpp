// Prints docs/operations.md.
#include <fmt/base.h>

#include <algorithm>

#include "formats/cntk/translation.h"
#include "formats/cntk_v1/payloads.h"
#include "formats/onnx/import.h"
#include "ops/table.h"

namespace {

void print_paragraph(const std::vector<std::string_view>& names) {
  constexpr size_t kWidth = 118;
  size_t column = 0;
  for (const std::string_view name : names) {
    const bool wraps = column + name.size() + 2 > kWidth;
    fmt::print("{}{}", column == 0 ? "" : wraps ? ",\n" : ", ", name);
    column = (wraps ? 0 : column) + name.size() + 2;
  }
  fmt::print(".\n");
}

std::string_view form_of(const cntk::Operation& operation) {
  if (operation.host != nullptr) return "host code";
  if (operation.maps != nullptr) return "map";
  if (operation.portable != nullptr) return "portable kernel";
  return operation.decompose != nullptr ? "decomposition" : "executor";
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): only printing can fail
  fmt::print(
      "# Operations\n\n`make docs` generates this page from the code. [Models](models.md) gives the limits.\n\n## "
      "CNTK\n\n");
  print_paragraph(cntk::translated_operations());
  fmt::print("\nV1 files have other names for some:\n\n| V1 | read as |\n|---|---|\n");
  for (const auto& [old_name, name] : cntk::v1::renamed_operations()) fmt::print("| {} | {} |\n", old_name, name);
  fmt::print("\nThey may also hold:\n\n");
  std::vector<std::string_view> others = cntk::v1::operations_with_payloads();
  std::erase_if(others, [known = cntk::translated_operations()](std::string_view name) {
    return std::ranges::binary_search(known, name);
  });
  print_paragraph(others);
  fmt::print("\n## ONNX\n\n");
  print_paragraph(cntk::onnx::imported_operations());

  fmt::print(
      "\n## The graph\n\nEverything above is read into these, which are what `--profile` shows. The last column is how "
      "each runs where a device\n"
      "has no tuned kernel for it.\n\n| operation | what it is | plain form |\n|---|---|---|\n");
  std::vector operations(cntk::all_operations().begin(), cntk::all_operations().end());
  std::ranges::sort(operations, {}, &cntk::Operation::name);
  for (const cntk::Operation* operation : operations)
    fmt::print("| {} | {} | {} |\n", operation->name, operation->summary, form_of(*operation));
}
