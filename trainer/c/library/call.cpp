// cntk_call(), and the settings of the process.
#include <cstdio>
#include <thread>

#include "../handles.h"
#include "api/devices.h"
#include "base/file.h"
#include "base/text.h"
#include "base/version.h"
#include "library.h"
#include "operations/operations.h"
#include "plugins/plugins.h"

namespace cntk::library {
namespace {

std::recursive_mutex graphs;
std::atomic<int> trace_level = 1;
int64_t latest_seed = 0;
bool wants_determinism = false;

Entry seeding(bool is_fixed) {
  return without_result(
      [is_fixed](const Datum& a) { functions::reset_seeds(latest_seed = a["value"].whole(), is_fixed); });
}

void force_determinism(const Datum& /*none*/) {
  wants_determinism = true;
  if (gpu_count() > 0) warn("on a GPU, the choice of convolution kernels may change the last digits of results");
}

void save_dictionary(const Datum& a) {
  AtomicFile file(a["path"].text());
  file.write(encode(a["self"]));
  file.commit();
}

Datum load_dictionary(const Datum& a) {
  const MappedFile file(a["path"].text());
  return with_context(a["path"].text(), [&] { return decode(file.bytes()); });
}

Table process_entries() {
  return {{"SetMaxNumCPUThreads", without_result([](const Datum& a) {
             functions::set_thread_count(static_cast<int>(a["numCPUThreads"].whole()));
           })},
          {"GetMaxNumCPUThreads",
           [](const Datum&) {
             return functions::thread_count() > 0 ? functions::thread_count()
                                                  : static_cast<int>(std::thread::hardware_concurrency());
           }},
          {"SetTraceLevel", without_result([](const Datum& a) { trace_level = static_cast<int>(a["value"].whole()); })},
          {"GetTraceLevel", [](const Datum&) { return trace_level.load(); }},
          {"Internal::SetFixedRandomSeed", seeding(true)},
          {"Internal::ResetRandomSeed", seeding(false)},
          {"Internal::GetRandomSeed", [](const Datum&) { return latest_seed; }},
          {"Internal::ForceDeterministicAlgorithms", without_result(force_determinism)},
          {"Internal::ShouldForceDeterministicAlgorithms", [](const Datum&) { return wants_determinism; }},
          {"AddPlugin", without_result([](const Datum& a) { add_program_plugin(a["path"].text()); })},
          {"Version", [](const Datum&) { return version(); }},
          {"Device.CountGpus", [](const Datum&) { return gpu_count(); }},
          {"Device.Name", [](const Datum& a) { return open_device(a["self"].text())->name(); }},
          {"Dictionary.Save", without_result(save_dictionary)},
          {"Dictionary.Load", load_dictionary}};
}

/// Variables are its operands, and the rest its settings.
Entry operation(const std::string& name) {
  return [name](const Datum& arguments) {
    VariableList operands;
    Attributes settings;
    for (const Datum& argument : arguments.items) {
      if (argument.key == "operands") {
        operands = argument.variables();
        if (operands.empty()) fail("{} needs at least one operand", name);
      } else if (argument.kind == CNTK_DATUM_OBJECT || !argument.is_given()) {
        operands.push_back(argument.variable());
      } else if (argument.key != "name") {
        settings.set(argument.key, attribute_of(argument));
      }
    }
    return view_of(operations::apply(name, operands, settings, arguments["name"].text_or("")));
  };
}

const Table& table() {
  static const Table all = [] {
    Table joined;
    for (Table part :
         {process_entries(), variable_entries(), function_entries(), computing_entries(), user_function_entries(),
          learner_entries(), trainer_entries(), reader_entries(), by_name_entries()})
      joined.merge(part);
    for (const std::string& name : operations::names()) joined[name] = operation(name);
    return joined;
  }();
  return all;
}

}  // namespace

void unlocked(const std::function<void()>& work) {
  synchronize_buffers();
  {
    graphs.unlock();
    const auto lock = [](std::recursive_mutex* mutex) { mutex->lock(); };
    const std::unique_ptr<std::recursive_mutex, decltype(lock)> guard(&graphs, lock);
    work();
  }
  synchronize_buffers();
}

void warn(const std::string& message) {
  if (trace_level > 0) fmt::print(stderr, "warning: {}\n", message);
}

Attribute attribute_of(const Datum& datum) {
  const auto is_real = [](const Datum& item) {
    return item.kind == CNTK_DATUM_FLOAT || item.kind == CNTK_DATUM_DOUBLE;
  };
  if (is_real(datum)) return datum.real;
  if (datum.kind == CNTK_DATUM_TEXT) return datum.string;
  if (datum.kind != CNTK_DATUM_SHAPE && datum.kind != CNTK_DATUM_VECTOR) return datum.whole();
  if (std::ranges::none_of(datum.items, is_real)) return datum.wholes();
  Tensor numbers(DType::f64, {std::ssize(datum.items)});
  std::ranges::transform(datum.items, numbers.data<double>(), &Datum::number);
  return numbers;
}

Datum dictionary_of(const Attributes& attributes) {
  Datum all = Datum::dictionary({});
  for (const auto& [key, value] : attributes.entries()) {
    if (const auto* integer = std::get_if<int64_t>(&value)) all.set(key, *integer);
    if (const auto* real = std::get_if<double>(&value)) all.set(key, *real);
    if (const auto* text = std::get_if<std::string>(&value)) all.set(key, *text);
    if (const auto* list = std::get_if<Ints>(&value)) all.set(key, *list);
    if (const auto* array = std::get_if<Tensor>(&value)) all.set(key, array->to_doubles());
  }
  return all;
}

}  // namespace cntk::library

cntk_status cntk_call(const char* name, const cntk_datum* arguments, cntk_object** result) {
  namespace library = cntk::library;
  return cntk::guarded([&] {
    cntk::required(result, "result") = nullptr;
    const auto entry = library::table().find(std::string_view(&cntk::required(name, "name")));
    if (entry == library::table().end()) cntk::refuse("this release has no function {}", cntk::quote(name));
    const library::Datum given = library::Datum::from(arguments);
    const std::scoped_lock lock(library::graphs);
    *result = new cntk_object(entry->second(given));
  });
}
