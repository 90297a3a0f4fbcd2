#include "datum.h"

#include <algorithm>

#include "../handles.h"
#include "base/text.h"

namespace cntk::library {
namespace {

constexpr int64_t kUnknownShape = -2;

class Callback {
 public:
  explicit Callback(const cntk_callback& given) : code(given) {
    if (code.call == nullptr || code.retain == nullptr || code.release == nullptr) fail("a callback lacks a function");
    code.retain(code.context);
  }
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback() { code.release(code.context); }

  const cntk_callback code;
};

}  // namespace

Datum Datum::dictionary(const Entries& entries) {
  Datum made;
  made.kind = CNTK_DATUM_DICTIONARY;
  for (const auto& [name, value] : entries) made.set(name, value);
  return made;
}

Datum Datum::of_shape(const std::optional<Ints>& shape) {
  Datum made = shape.value_or(Ints{kUnknownShape});
  made.kind = CNTK_DATUM_SHAPE;
  std::ranges::reverse(made.items);
  return made;
}

Datum Datum::of_axis(int64_t index, std::string name) {
  Datum made = std::move(name);
  made.kind = CNTK_DATUM_AXIS;
  made.integer = index;
  return made;
}

Datum Datum::of_batch(Batch batch, int dynamic_axes) {
  const Datum continues = batch.continues;
  Datum made = std::make_shared<Batch>(std::move(batch));
  made.kind = CNTK_DATUM_TENSOR;
  made.integer = dynamic_axes;
  made.items = continues.items;
  return made;
}

Datum Datum::of_bytes(std::string_view bytes) {
  return of_batch(Batch::dense(Tensor::copy_of(bytes.data(), DType::u8, {std::ssize(bytes)}, DType::u8)));
}

Datum Datum::from(const cntk_datum* given) {
  const auto& [kind, key, integer, real, pointer, items, count] = required(given, "datum");
  if (kind < CNTK_DATUM_NONE || kind > CNTK_DATUM_CALLBACK) fail("{} is not a kind of datum", static_cast<int>(kind));
  Datum made;
  made.integer = integer;
  made.real = real;
  for (size_t i = 0; i < count; ++i) made.items.push_back(from(&required(items, "items") + i));
  if (kind == CNTK_DATUM_TEXT || kind == CNTK_DATUM_AXIS) {
    made.string = &required(static_cast<const char*>(pointer), "text");
  } else if (kind == CNTK_DATUM_OBJECT) {
    made = required(static_cast<const cntk_object*>(pointer), "object").datum;
  } else if (kind == CNTK_DATUM_CALLBACK) {
    made = std::make_shared<Callback>(required(static_cast<const cntk_callback*>(pointer), "callback"));
  } else if (kind == CNTK_DATUM_TENSOR) {
    Batch batch = functions::batch_of(static_cast<const cntk_tensor*>(pointer), true);
    batch.continues = made.wholes();
    for (const int64_t source : batch.continues) batch.begins.push_back(source < 0 ? 1 : 0);
    made = of_batch(std::move(batch), static_cast<int>(integer));
  }
  made.kind = kind;
  made.key = key == nullptr ? "" : key;
  return made;
}

const Datum& Datum::operator[](std::string_view name) const {
  static const Datum none;
  const auto found = std::ranges::find(items, name, &Datum::key);
  return found == items.end() ? none : *found;
}

void Datum::set(const std::string& name, Datum value) {
  value.key = name;
  const auto found = std::ranges::find(items, name, &Datum::key);
  (found == items.end() ? items.emplace_back() : *found) = std::move(value);
}

int64_t Datum::whole() const {
  if (kind != CNTK_DATUM_BOOL && kind != CNTK_DATUM_INT && kind != CNTK_DATUM_SIZE && kind != CNTK_DATUM_AXIS)
    fail_to_be("a whole number");
  return integer;
}

double Datum::number() const {
  return kind == CNTK_DATUM_FLOAT || kind == CNTK_DATUM_DOUBLE ? real : static_cast<double>(whole());
}

const std::string& Datum::text() const {
  if (kind != CNTK_DATUM_TEXT) fail_to_be("a text");
  return string;
}

Ints Datum::wholes() const {
  Ints all;
  for (const Datum& item : items) all.push_back(item.whole());
  return all;
}

std::optional<Ints> Datum::shape() const {
  const Ints sizes = wholes();
  if (!is_given() || sizes == Ints{kUnknownShape}) return std::nullopt;
  return Ints(sizes.rbegin(), sizes.rend());
}

std::string_view Datum::bytes() const { return {batch().values.data<char>(), batch().values.bytes()}; }

VariableList Datum::variables() const {
  VariableList all;
  for (const Datum& item : items) all.push_back(item.variable());
  return all;
}

Datum Datum::call(const char* method, const Entries& arguments) const {
  const cntk_callback& code = object<Callback>()->code;
  const cntk_object given(dictionary(arguments));
  cntk_object* reply = nullptr;
  const cntk_status status = code.call(code.context, method, &given.view, &reply);
  const std::unique_ptr<cntk_object> owner(reply);
  Datum result = reply == nullptr ? Datum() : from(&reply->view);
  if (status != CNTK_STATUS_OK) fail("{}: {}", method, result.text_or("the caller's code has failed"));
  return result;
}

void Datum::fail_to_be(std::string_view what) const {
  const std::string subject = key.empty() ? "an argument" : "the argument " + quote(key);
  if (!is_given()) fail("{} is null or missing", subject);
  fail("{} must be {}", subject, what);
}

}  // namespace cntk::library

using cntk::library::Datum;

cntk_object::cntk_object(Datum held) : datum(std::move(held)) {
  for (Datum& item : std::exchange(datum.items, {}))
    items_.push_back(parts_.emplace_back(std::make_unique<cntk_object>(std::move(item)))->view);
  view = {datum.kind, datum.key.c_str(), datum.integer, datum.real, datum.string.c_str(), items_.data(), items_.size()};
  if (datum.kind == CNTK_DATUM_OBJECT) view.pointer = this;
  if (datum.kind == CNTK_DATUM_CALLBACK) view.pointer = &datum.object<cntk::library::Callback>()->code;
  if (datum.kind != CNTK_DATUM_TENSOR) return;
  const cntk::functions::Batch& batch = datum.batch();
  tensor_ = cntk::public_tensor(batch.view());
  if (batch.is_sparse()) {
    tensor_.row_starts = batch.row_starts.data();
    tensor_.columns = batch.columns.data();
  }
  view.pointer = &tensor_;
}

cntk_status cntk_object_create(const cntk_datum* datum, cntk_object** object) {
  return cntk::guarded([&] {
    cntk::required(object, "object") = nullptr;
    *object = new cntk_object(Datum::from(datum));
  });
}

const cntk_datum* cntk_object_datum(const cntk_object* object) { return object == nullptr ? nullptr : &object->view; }

void cntk_object_free(cntk_object* object) { cntk::free_handle(object); }
