// CNTK's names and paths are wide strings, and ours are UTF-8. This is independent of the locale. Not public.
#pragma once

#include <string>

namespace cntk {  // NOLINT(modernize-concat-nested-namespaces): C++11
namespace compat {

static_assert(sizeof(wchar_t) == 4, "a wide character is taken to be a whole code point");

inline std::string narrow(const std::wstring& text) {
  std::string bytes;
  for (const wchar_t wide : text) {
    const auto point = static_cast<unsigned>(wide);  // NOLINT(bugprone-signed-char-misuse): it is not a char
    int tail = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    bytes += static_cast<char>(tail == 0 ? point : (0xff80U >> tail) | (point >> (6 * tail)));
    while (tail-- > 0) bytes += static_cast<char>(0x80U | ((point >> (6 * tail)) & 0x3fU));
  }
  return bytes;
}

inline std::wstring widen(const std::string& bytes) {
  std::wstring text;
  for (const unsigned char byte : bytes) {
    if (byte >= 0x80 && byte < 0xc0 && !text.empty()) {
      text.back() = static_cast<wchar_t>(static_cast<unsigned>(text.back()) << 6U | (byte & 0x3fU));
    } else {
      text += static_cast<wchar_t>(byte & (byte < 0xc0 ? 0xffU : byte < 0xe0 ? 0x1fU : byte < 0xf0 ? 0x0fU : 0x07U));
    }
  }
  return text;
}

}  // namespace compat
}  // namespace cntk
