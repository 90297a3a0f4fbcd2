#include "fuzz/mutation.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace cntk::fuzz {
namespace {

using Random = std::mt19937_64;

int64_t odd_number(Random& random) {
  constexpr auto kEdges = std::to_array<int64_t>({-1, -2, 17, 64, 1000, 1 << 16, 1 << 24, 1 << 30, INT32_MAX, INT32_MIN,
                                                  int64_t{1} << 32, int64_t{1} << 40, INT64_MAX, INT64_MIN});
  return random() % 2 == 0 ? static_cast<int64_t>(random() % 9) : kEdges[random() % kEdges.size()];
}

void append_varint(std::string& bytes, uint64_t number) {
  std::array<uint8_t, 10> buffer{};
  bytes.append(buffer.data(), google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, buffer.data()));
}

/// A field of a protobuf, whatever its schema.
struct Field {
  enum Wire : uint8_t { kNumber = 0, kEightBytes = 1, kCounted = 2, kFourBytes = 5 };
  uint32_t tag = 0;
  uint64_t number = 0;
  std::string bytes;
  std::vector<Field> inner;  ///< if the bytes can be read as a message
};

/// Empty unless all the bytes are fields.
std::vector<Field> parsed(const std::string& bytes, int depth) {
  constexpr int kDeepest = 40;
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                                            static_cast<int>(bytes.size()));
  std::vector<Field> fields;
  while (depth < kDeepest && std::cmp_less(in.CurrentPosition(), bytes.size())) {
    Field& field = fields.emplace_back(in.ReadTag());
    const uint32_t wire = field.tag % 8;
    const bool has_number = wire == Field::kNumber || wire == Field::kCounted;
    if (field.tag < 8 ||
        (has_number ? !in.ReadVarint64(&field.number) : wire != Field::kEightBytes && wire != Field::kFourBytes))
      return {};
    const uint64_t size = wire == Field::kCounted ? field.number : has_number ? 0 : wire == Field::kEightBytes ? 8 : 4;
    if (size > bytes.size() || !in.ReadString(&field.bytes, static_cast<int>(size))) return {};
    if (wire == Field::kCounted) field.inner = parsed(field.bytes, depth + 1);
  }
  return fields;
}

std::string written(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    const std::string content = field.inner.empty() ? field.bytes : written(field.inner);
    append_varint(bytes, field.tag);
    if (field.tag % 8 == Field::kNumber) append_varint(bytes, field.number);
    if (field.tag % 8 == Field::kCounted) append_varint(bytes, content.size());
    bytes += content;
  }
  return bytes;
}

struct Place {
  std::vector<Field>* message;
  size_t index;
  Field& field() const { return (*message)[index]; }
};

void gather(std::vector<Field>& fields, std::vector<Place>& places) {
  for (size_t i = 0; i < fields.size(); ++i) {
    places.push_back({&fields, i});
    gather(fields[i].inner, places);
  }
}

void overwrite_word(std::string& bytes, size_t step, Random& random) {
  const int64_t number = odd_number(random);
  const size_t width = random() % 2 == 0 ? 4 : 8;
  if (bytes.size() >= width) std::memcpy(&bytes[random() % (bytes.size() - width + 1) / step * step], &number, width);
}

void change_field(std::vector<Field>& fields, Random& random) {
  std::vector<Place> places;
  gather(fields, places);
  const Place place = places[random() % places.size()];
  Field& field = place.field();
  const auto position = place.message->begin() + static_cast<ptrdiff_t>(place.index);
  const uint64_t choice = random() % 10;
  if (choice == 0) {
    place.message->erase(position);
  } else if (choice == 1) {
    place.message->insert(position, Field(field));
  } else if (field.tag % 8 == Field::kNumber) {
    field.number = choice < 5 ? random() % 100 : odd_number(random);
  } else if (choice < 6) {
    std::erase_if(places, [&](const Place& other) { return other.field().tag != field.tag; });
    field = Field(places[random() % places.size()].field());
  } else if (choice < 8 && field.tag % 8 == Field::kCounted) {  // as a packed list of numbers
    field = {.tag = field.tag};
    for (uint64_t count = random() % 5; count > 0; --count) append_varint(field.bytes, odd_number(random));
  } else {
    field.inner.clear();
    overwrite_word(field.bytes, 4, random);
  }
}

void change_digits(std::string& text, Random& random) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t begin = text.find_first_of(kDigits, random() % text.size());
  if (begin != std::string::npos)
    text.replace(begin, text.find_first_not_of(kDigits, begin) - begin, std::to_string(odd_number(random)));
}

void change_span(std::string& bytes, Random& random) {
  const size_t place = random() % bytes.size();
  const std::string other = bytes.substr(random() % bytes.size(), random() % 24);
  bytes.replace(place, random() % 2 == 0 ? other.size() : random() % 8, other);
}

}  // namespace

std::string mutated(const std::string& bytes, Random& random) {
  std::string result = bytes;
  if (bytes.empty()) return result;
  if (std::vector<Field> fields = parsed(bytes, 0); !fields.empty()) {
    change_field(fields, random);
    return written(fields);
  }
  if (random() % 3 == 0) {
    change_span(result, random);
  } else if (bytes.find('\0', random() % bytes.size()) == std::string::npos) {
    change_digits(result, random);
  } else {
    overwrite_word(result, 1, random);
  }
  return result;
}

}  // namespace cntk::fuzz
