// The C functions for minibatches and readers.
#include <cstdio>

#include "base/text.h"
#include "by_name.h"
#include "handles.h"

namespace cntk::functions {
namespace {

Ints checked_starts(const int64_t* starts, size_t count, std::string_view name) {
  const Ints all(starts, starts + count + 1);
  if (all[0] != 0 || !std::ranges::is_sorted(all)) fail("the {} must rise from 0", name);
  return all;
}

void tell_warnings(cntk_reader& reader) {
  for (const std::string& warning : reader.source->take_warnings()) {
    if (reader.log != nullptr) {
      reader.log(reader.log_context, CNTK_LOG_WARNING, warning.c_str());
    } else {
      fmt::print(stderr, "warning: {}\n", warning);
    }
  }
}

}  // namespace

std::shared_ptr<MinibatchSource> open_reader(const Settings& settings, int64_t sweeps) {
  if (sweeps < 0) fail("there can't be {} sweeps", sweeps);
  const auto config =
      Config::from_tree({ConfigTree::Kind::section, "", "", {settings.as_section("reader")}}, "the reader's settings");
  return std::make_shared<MinibatchSource>(config.at("reader"),
                                           MinibatchSource::Options{.most_sweeps = sweeps == 0 ? INT64_MAX : sweeps});
}

Batch batch_of(const cntk_tensor* data, bool keeps_integers) {
  const cntk_tensor given = complete(&required(data, "data"));
  if (given.memory != CNTK_MEMORY_HOST) refuse("the data must be in host memory");
  if (given.rank > 0) required(given.shape, "shape");
  Batch batch{.shape = {given.shape, given.shape + given.rank}};
  const int64_t size = element_count(batch.shape);
  const int64_t rows = given.rank == 0 ? 1 : given.shape[0];
  if (given.sequence_starts != nullptr) {
    batch.sequence_starts = checked_starts(given.sequence_starts, given.sequence_count, "sequence starts");
    if (batch.sequence_starts.back() != rows)
      fail("the sequences have {} rows, but the shape has {}", batch.sequence_starts.back(), rows);
  }
  Extents stored = batch.shape;
  if (given.row_starts != nullptr) {
    batch.row_starts = checked_starts(given.row_starts, rows, "row starts");
    stored = {batch.row_starts.back()};
    if (stored[0] > 0) batch.columns.assign(&required(given.columns, "columns"), given.columns + stored[0]);
    for (const int64_t column : batch.columns) {
      if (column < 0 || column >= size / rows)
        fail("the column {} is out of range: a sample has {} values", column, size / rows);
    }
  }
  const DType type = dtype_of(given.type, DType::f32);
  const DType kept = type == DType::f64 || (keeps_integers && !is_real(type)) ? type : DType::f32;
  batch.values = element_count(stored) == 0
                     ? Tensor(kept, stored)
                     : Tensor::copy_of(&required(static_cast<const char*>(given.values), "values"), type, stored, kept);
  return batch;
}

}  // namespace cntk::functions

using cntk::guarded;
using cntk::required;
namespace functions = cntk::functions;

const functions::Batch& cntk_minibatch::data_for(const functions::Variable& input) const {
  for (const std::string& key : {input.uid, input.name}) {
    if (const auto found = data.find(key); found != data.end()) return found->second;
  }
  std::vector<std::string> names;
  for (const auto& [name, batch] : data) names.push_back(cntk::quote(name));
  cntk::fail("there is no data for the input {}; the minibatch has {}", input.shown(),
             names.empty() ? "none" : cntk::join(names));
}

cntk_status cntk_minibatch_create(cntk_minibatch** minibatch) {
  return guarded([&] {
    required(minibatch, "minibatch") = nullptr;
    *minibatch = new cntk_minibatch;
  });
}

cntk_status cntk_minibatch_set(cntk_minibatch* minibatch, const char* name, const cntk_tensor* data) {
  return guarded([&] {
    const std::string key = &required(name, "name");
    required(minibatch, "minibatch").data[key] =
        cntk::with_context(cntk::quote(key), [&] { return functions::batch_of(data); });
  });
}

void cntk_minibatch_free(cntk_minibatch* minibatch) { cntk::free_handle(minibatch); }

cntk_status cntk_reader_open(const cntk_reader_options* options, cntk_reader** reader) {
  return guarded([&] {
    required(reader, "reader") = nullptr;
    const cntk_reader_options given = cntk::complete(&required(options, "options"));
    auto opened = std::make_unique<cntk_reader>(
        functions::open_reader({given.settings, given.setting_count}, given.sweeps), given.log, given.log_context);
    functions::tell_warnings(*opened);
    *reader = opened.release();
  });
}

cntk_status cntk_reader_next(cntk_reader* reader, int64_t samples, cntk_minibatch** minibatch) {
  return guarded([&] {
    required(minibatch, "minibatch") = nullptr;
    functions::MinibatchSource& source = *required(reader, "reader").source;
    std::optional<functions::MinibatchSource::Minibatch> read = source.next(samples);
    functions::tell_warnings(*reader);
    if (!read) return;
    auto made = std::make_unique<cntk_minibatch>();
    for (size_t i = 0; i < read->streams.size(); ++i)
      made->data[source.streams()[i].name] = std::move(read->streams[i]);
    *minibatch = made.release();
  });
}

void cntk_reader_free(cntk_reader* reader) { cntk::free_handle(reader); }
