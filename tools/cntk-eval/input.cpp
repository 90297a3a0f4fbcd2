#include "input.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "configured_input.h"
#include "data/formats/arrays.h"
#include "data/formats/ctf.h"
#include "data/formats/paths.h"

namespace cntk::scoring {
namespace {

using Requests = std::vector<data::StreamRequest>;

/// A tensor whose first axis is free takes a sequence's samples along it; any other is one sample.
Ints sample_of(const cntk_port& port) {
  const bool has_rows = port.layout != CNTK_LAYOUT_TENSOR || (port.rank > 0 && port.shape[0] < 0);
  return {port.shape + (has_rows ? 1 : 0), port.shape + port.rank};
}

Requests requests_for(const Options& options, const eval::Model& model) {
  Requests requests;
  for (const cntk_port& port : model.inputs())
    requests.push_back({{port.name, port.uid}, sample_of(port), port.type != CNTK_TYPE_FLOAT32});
  for (const auto& [input, stream] : options.aliases) {
    try {
      requests[model.find_input(input)].names = {stream};
    } catch (const eval::Error& error) {
      fail("--alias {}={}: {}", input, stream, error.what());
    }
  }
  if (options.labels.empty()) return requests;
  const cntk_port scores = model.outputs()[0];
  requests.push_back({.names = {options.labels}, .sample = sample_of(scores), .is_label = true});
  if (requests.back().size() < 1) fail("--labels needs an output of a fixed size, and {} has none", quote(scores.name));
  return requests;
}

/// Large enough to keep a device busy, and small enough that the batches in flight take little memory.
data::BatchLimit limit_for(const Options& options, const eval::Model& model, const Requests& requests,
                           bool is_in_memory) {
  constexpr int64_t kValues = 1 << 21;
  constexpr int64_t kSequences = 1024;
  constexpr int64_t kRows = 1 << 14;
  if (options.bench || (is_in_memory && options.batch == 0)) return {};
  if (!is_in_memory && std::ranges::any_of(requests, [](const auto& request) { return request.size() < 0; }))
    return {.sequences = 1};
  if (options.batch > 0) return {.sequences = options.batch};
  int64_t row_size = 1;
  for (const cntk_port& port : model.outputs())
    row_size += std::max<int64_t>(data::StreamRequest{.sample = sample_of(port)}.size(), 0);
  return {kSequences, std::clamp<int64_t>(kValues / row_size, 1, kRows), kValues};
}

std::string format_from_name(const std::string& path) {
  const std::string extension = data::extension_of(path);
  if (extension == ".npz" || extension == ".npy" || extension == ".csv") return extension.substr(1);
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) || data::has_image_extension(path) ? "images" : "";
}

/// Text is CTF, unless its first line has no stream and names an image.
bool is_image_map(data::Lines& lines) {
  std::optional<std::string_view> line = lines.next();
  while (line && data::trimmed(*line).empty()) line = lines.next();
  if (!line) return false;
  lines.put_back();
  if (line->find('|') != std::string_view::npos) return false;
  for (size_t end = 1; end <= line->size(); ++end) {
    const bool ends_field = end == line->size() || line->find_first_of(" \t\",;", end) == end;
    if (ends_field && data::has_image_extension(line->substr(0, end))) return true;
  }
  return false;
}

data::Arrays read_arrays(const std::string& path, bool is_archive, const Requests& requests) {
  if (!is_archive) {
    if (requests.size() != 1)
      fail("{}: it holds one array, but {} are needed; put them in an .npz", path, requests.size());
    return {{requests[0].names[0], data::read_npy(path)}};
  }
  return data::read_npz(path, [&](const std::string& name) {
    return name.ends_with("_lengths") ||
           std::ranges::any_of(requests, [&](const auto& request) { return request.is_called(name); });
  });
}

void open_arrays(Input& input, const data::Arrays& arrays, const Options& options, const eval::Model& model,
                 const Requests& requests) {
  const std::vector<cntk_port> ports = model.inputs();
  // Integers must stay exact, and a tensor with no batch axis can't be taken apart.
  const bool has_sequences = std::ranges::count(ports, CNTK_LAYOUT_SEQUENCE, &cntk_port::layout) != 0;
  const bool is_regrouped = options.batch > 0 || options.shard.count > 1 || !options.labels.empty();
  const bool has_rows = !ports.empty() && std::ranges::count(ports, CNTK_LAYOUT_TENSOR, &cntk_port::layout) == 0;
  if (has_rows && (has_sequences || is_regrouped)) {
    input.reader = data::open_arrays(arrays, requests, options.shard);
    return;
  }
  if (options.shard.count > 1 || !options.labels.empty())
    fail("the model has no batch axis, so --shard and --labels can't apply to arrays");
  for (const data::StreamRequest& request : requests) input.whole.push_back(data::array_for(arrays, request));
}

}  // namespace

Input open_input(const Options& options, const eval::Model& model) {
  const Requests requests = requests_for(options, model);
  const std::string named = format_from_name(options.input);
  std::string format = options.format.empty() ? named : options.format;
  const bool is_arrays = format.starts_with("np");
  Input input{.name = options.input, .limit = limit_for(options, model, requests, is_arrays)};

  if (!options.reader.empty() || !options.deserializer.empty()) {
    input.reader = open_configured(options, requests);
  } else if (is_arrays) {
    const data::Arrays arrays = read_arrays(options.input, format == "npz", requests);
    with_context(options.input, [&] { open_arrays(input, arrays, options, model, requests); });
  } else if (model.inputs().empty()) {
    fail("the outputs need no inputs, so --input must be an .npz, which may be empty");
  } else if (format == "images" && named == "images") {
    input.reader = data::open_images(options.input, requests, options.shard, options.images);
  } else {
    data::Lines lines(options.input);
    input.name = lines.name();
    if (format.empty() && is_image_map(lines)) format = "images";
    input.reader = format == "images" ? data::open_image_map(std::move(lines), requests, options.shard, options.images)
                   : format == "csv"  ? data::open_csv(std::move(lines), requests, options.shard, options.csv)
                                      : data::open_ctf(std::move(lines), requests, options.shard);
  }
  for (const auto& [option, suited] : options.format_options) {
    if (suited != format)
      fail("{} applies only to {} input, which {} is not", option, suited == "csv" ? "CSV" : "image", input.name);
  }
  return input;
}

}  // namespace cntk::scoring
