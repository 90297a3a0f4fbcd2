#include "input/input.h"

#include <algorithm>

#include "base/file_system.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "data/formats/arrays.h"
#include "data/formats/ctf.h"
#include "data/formats/image_files.h"
#include "data/formats/images.h"
#include "data/formats/paths.h"
#include "input/configured_input.h"
#include "input/messages.h"

namespace cntk::input {
namespace {

using Requests = std::vector<data::StreamRequest>;

Requests requests_for(const Options& options, const Purpose& purpose, bool may_be_table) {
  Requests requests;
  std::vector<std::string> names;
  for (const Port& port : purpose.inputs) {
    requests.push_back({{port.name, port.uid}, port.sample(), port.dtype});
    if (may_be_table) requests.back().headings = purpose.headings(port.name);
    names.push_back(port.name);
  }
  for (const auto& [name, stream] : options.aliases) {
    const auto port =
        std::ranges::find_if(purpose.inputs, [&](const Port& each) { return each.name == name || each.uid == name; });
    if (port == purpose.inputs.end())
      fail("--alias {}={}: there is no input called {}; the nearest are {}", name, stream, quote(name),
           nearest_names(name, names));
    data::StreamRequest& request = requests[port - purpose.inputs.begin()];
    request.names = {stream};
    request.headings.clear();
  }
  if (purpose.labels) requests.push_back(*purpose.labels);
  return requests;
}

std::string format_from_name(const std::string& path) {
  const std::string extension = data::extension_of(path);
  if (extension == ".npz" || extension == ".npy" || extension == ".csv") return extension.substr(1);
  if (extension == ".tsv") return "csv";
  const bool is_image = data::has_image_extension(path) || data::begins_as_image(path);
  return is_image || is_folder(path) ? "images" : "";
}

/// Text is CTF, unless its first line has no stream and names an image.
bool is_image_map(data::Lines& lines) {
  std::optional<std::string_view> line = lines.next_bytes();
  while (line && data::trimmed(*line).empty()) line = lines.next_bytes();
  if (!line) return false;
  lines.put_back();
  if (line->find('|') != std::string_view::npos) return false;
  for (size_t end = 1; end <= line->size(); ++end) {
    const bool ends_field = end == line->size() || line->find_first_of(" \t\",;", end) == end;
    if (ends_field && data::has_image_extension(line->substr(0, end))) return true;
  }
  return false;
}

/// CNTK's image reader gave blue, green and red from 0 to 255, which few other models expect.
void check_channel_order(const data::ImageOptions& options, const Purpose& purpose) {
  if (options.rgb || options.as_torchvision) return;
  const std::string producer = purpose.producer();
  if (producer.starts_with("CNTK") || producer.starts_with("cntk")) return;
  fail(
      "the model does not come from CNTK{}, so say how it takes colours: --preset torchvision, or --channel-order rgb "
      "or bgr "
      "with any --mean and --std for pixels from 0 to 255",
      producer.empty() ? "" : " but from " + quote(producer));
}

data::ImageReading prepare_for_images(Input& input, const Options& options, const Purpose& purpose,
                                      const Requests& requests) {
  data::ImageTransform transform(requests[0].sample, options.images);
  if (transform.pipeline.channels > 1) check_channel_order(options.images, purpose);
  input.sample_sizes[0] = transform.pipeline.size();
  input.holds_images = true;
  return {requests, std::move(transform), options.shard, options.threads > 0 ? options.threads : available_cores(),
          warn};
}

data::Arrays read_arrays(const std::string& path, bool is_archive, Requests requests, const Purpose& purpose) {
  if (is_archive) {
    for (const Port& port : purpose.optional_inputs) requests.push_back({{port.name}});
    return data::read_arrays(path, requests);
  }
  if (requests.size() != 1)
    fail("{}: it holds one array, but {} are needed; put them in an .npz", path, requests.size());
  return {{requests[0].names[0], data::read_npy(path)}};
}

void open_arrays(Input& input, const data::Arrays& arrays, const Options& options, const Purpose& purpose,
                 const Requests& requests) {
  for (size_t i = 0; i < purpose.inputs.size(); ++i) {
    const Extents extents = data::array_for(arrays, {requests[i].names}).extents();
    if (input.sample_sizes[i] < 0)
      input.sample_sizes[i] = extents.empty() ? 1 : element_count(std::span(extents).subspan(1));
  }
  for (size_t i = 0; i < purpose.optional_inputs.size(); ++i) {
    const data::StreamRequest request{.names = {purpose.optional_inputs[i].name},
                                      .dtype = purpose.optional_inputs[i].dtype};
    if (arrays.contains(request.names[0])) input.optional_arrays.emplace_back(i, data::array_for(arrays, request));
  }
  const auto any_is = [&](Port::Layout layout) {
    return std::ranges::count(purpose.inputs, layout, &Port::layout) != 0;
  };
  const bool needs_sequences = options.shard.count > 1 || purpose.labels;
  // A tensor with no batch axis can't be taken apart.
  const bool has_rows = !purpose.inputs.empty() && !any_is(Port::Layout::tensor);
  if (has_rows && (any_is(Port::Layout::sequence) || needs_sequences || purpose.prefers_sequences)) {
    input.reader = data::open_arrays(arrays, requests, options.shard);
    return;
  }
  if (needs_sequences) fail("the model has no batch axis, so --shard and --labels can't apply to arrays");
  for (const data::StreamRequest& request : requests) input.arrays.push_back(data::array_for(arrays, request));
}

}  // namespace

Ints Port::sample() const {
  const bool has_rows = layout != Layout::tensor || (!shape.empty() && shape[0] < 0);
  return {shape.begin() + (has_rows ? 1 : 0), shape.end()};
}

int64_t Input::array_rows() const { return arrays.empty() || arrays[0].extents().empty() ? 0 : arrays[0].extents()[0]; }

std::vector<Tensor> Input::array_part(const std::vector<Port>& ports, int64_t first, int64_t count) const {
  std::vector<Tensor> part = arrays;
  for (size_t i = 0; i < part.size(); ++i) {
    Extents extents = part[i].extents();
    const Ints& shape = ports[i].shape;
    if (extents.empty() || shape.empty() || extents[0] != array_rows() ||
        (shape[0] >= 0 && shape[0] != ports[0].shape[0]))
      continue;
    const size_t offset = part[i].bytes() / extents[0] * first;
    extents[0] = std::min(count, extents[0] - first);
    part[i] = Tensor::copy_of(part[i].data<std::byte>() + offset, part[i].dtype(), extents, part[i].dtype());
  }
  return part;
}

Input open_input(const std::string& path, const Options& options, const Purpose& purpose) {
  const std::string named = format_from_name(path);
  std::string format = options.format.empty() ? named : options.format;
  const Requests requests = requests_for(options, purpose, format == "csv" || !options.reader.empty());
  const bool is_arrays = format.starts_with("np");
  Input input{.name = path};
  for (const data::StreamRequest& request : requests) input.sample_sizes.push_back(request.size());

  if (!options.reader.empty() || !options.deserializer.empty()) {
    input.reader = open_configured(path, options, requests);
  } else if (is_arrays) {
    const data::Arrays arrays = read_arrays(path, format == "npz", requests, purpose);
    with_context(path, [&] { open_arrays(input, arrays, options, purpose, requests); });
  } else if (purpose.inputs.empty()) {
    fail("the outputs need no inputs, so --input must be an .npz, which may be empty");
  } else if (format == "images" && named == "images") {
    input.reader = data::open_images(path, prepare_for_images(input, options, purpose, requests));
  } else {
    data::Lines lines(path);
    input.name = lines.name();
    if (format.empty() && is_image_map(lines)) format = "images";
    input.reader = format == "images"
                       ? data::open_image_map(std::move(lines), prepare_for_images(input, options, purpose, requests))
                   : format == "csv"
                       ? data::open_csv(std::move(lines), requests, options.shard, options.csv, warn, tell)
                       : data::open_ctf(std::move(lines), requests, options.shard);
  }
  for (const auto& [option, suited] : options.format_options) {
    if (suited != format)
      fail("{} applies only to {} input, which {} is not", option, suited == "csv" ? "CSV" : "image", input.name);
  }
  return input;
}

}  // namespace cntk::input
