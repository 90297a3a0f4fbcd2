// CNTK's names and paths are wide strings, and ours are UTF-8. This is independent of the locale. Not public.
#pragma once

#include <string>

namespace cntk {  // NOLINT(modernize-concat-nested-namespaces): C++11
namespace compat {

// Wide strings are UTF-16 on Windows, and UTF-32 elsewhere.

inline std::string narrow(const std::wstring& text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    auto point = static_cast<unsigned>(text[i]);  // NOLINT(bugprone-signed-char-misuse): it is not a char
    if (point >> 10U == 0x36 && text[i + 1] >> 10 == 0x37) point = ((point - 0xd7c0) << 10U) + (text[++i] & 0x3ff);
    int tail = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    bytes += static_cast<char>(tail == 0 ? point : (0xff80U >> tail) | (point >> (6 * tail)));
    while (tail-- > 0) bytes += static_cast<char>(0x80U | ((point >> (6 * tail)) & 0x3fU));
  }
  return bytes;
}

inline std::wstring widen(const std::string& bytes) {
  std::wstring text;
  for (size_t i = 0; i < bytes.size();) {
    unsigned point = static_cast<unsigned char>(bytes[i++]);
    point &= point < 0xc0 ? 0xffU : point < 0xe0 ? 0x1fU : point < 0xf0 ? 0x0fU : 0x07U;
    while ((bytes[i] & 0xc0) == 0x80) point = point << 6U | (bytes[i++] & 0x3f);
    const bool is_pair = sizeof(wchar_t) == 2 && point > 0xffff;
    if (is_pair) text += static_cast<wchar_t>(0xd7c0 + (point >> 10U));
    text += static_cast<wchar_t>(is_pair ? 0xdc00 | (point & 0x3ffU) : point);
  }
  return text;
}

}  // namespace compat
}  // namespace cntk
