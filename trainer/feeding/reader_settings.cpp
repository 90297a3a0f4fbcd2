#include "feeding/reader_settings.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "feeding/randomizer.h"
#include "feeding/text_deserializer.h"

namespace cntk::feeding {
namespace {

constexpr int64_t kMegabyte = int64_t{1} << 20U;

/// Small chunks mix better, and are parsed side by side. But a window that the config counts in chunks means CNTK's.
int64_t chunk_bytes(const Config& section) {
  const auto given = section.find("chunkSizeInBytes");
  return given ? given->integer_from(1) : (section.has("randomizationWindow") ? 32 : 2) * kMegabyte;
}

/// Hints about CNTK's index, threads and messages, which change no result.
void accept_hints(const Config& section) {
  for (const char* key : {"module", "traceLevel", "verbosity", "precision", "cacheIndex", "prefetch", "checkData",
                          "multiThreadedDeserialization", "useNumericSequenceKeys", "hashSequenceKeys"}) {
    section.find_here(key);
  }
}

}  // namespace

ReaderSettings::ReaderSettings(const Setting& reader, Purpose purpose, Warn warn)
    : reader_(reader), purpose_(purpose), warn_(std::move(warn)) {
  const Config section = reader.section();
  if (const auto list = section.find_here("deserializers")) {
    section.find_here("readerType");
    for (const Setting& element : list->list()) add_deserializer(element.section());
    if (sources_.empty()) list->reject("the list is empty");
  } else {
    const Setting type = section.at("readerType");
    if (lower_case(type.text()) != "cntktextformatreader")
      type.reject("this release can't read with that; it has CNTKTextFormatReader");
    add_text(section);
  }
  accept_hints(section);
  read_order(section);
  read_truncation(section);
}

void ReaderSettings::add_deserializer(const Config& section) {
  const Setting type = section.at("type");
  if (lower_case(type.text()) != "cntktextformatdeserializer")
    type.reject("this release can't read with that; it has CNTKTextFormatDeserializer");
  accept_hints(section);
  order_.keeps_data |= section.flag("keepDataInMemory", false);
  add_text(section);
}

void ReaderSettings::add_text(const Config& section) {
  const Config inputs = section.at("input").section();
  for (const std::string& name : inputs.keys()) {
    const Setting setting = inputs.at(name);
    const Config input = setting.section();
    const auto format = input.find_here("format");
    const auto size = input.find_here("dim");
    if (!format || !size) setting.reject("an input needs a dim, and a format of dense or sparse");
    const auto alias = input.find_here("alias");
    const Stream stream{setting,
                        alias ? alias->text() : name,
                        size->integer_from(1),
                        format->choice({"dense", "sparse"}) == 1,
                        input.flag("definesMBSize", false),
                        sources_.size()};
    for (const Stream& other : streams_) {
      if (other.setting.key() == name) setting.reject("another deserializer has an input of this name");
      if (other.is_counted && stream.is_counted)
        setting.reject("only one input may have definesMBSize, and " + quote(other.setting.key()) + " has it");
    }
    streams_.push_back(stream);
  }
  const auto errors = section.find("maxErrors");
  const TextOptions options{section.at("file").path(), chunk_bytes(section), section.flag("skipSequenceIds", false),
                            errors ? errors->integer_from(0) : 0};
  sources_.emplace_back([options, warn = warn_](std::vector<data::StreamRequest> streams, bool needs_keys) {
    TextOptions own = options;
    own.needs_keys = needs_keys;
    return open_text(own, std::move(streams), warn);
  });

  constexpr int64_t kWindowBytes = 128 * kMegabyte;
  if (sources_.size() == 1) order_.window = std::max<int64_t>(kWindowBytes / options.chunk_bytes, 1);
}

void ReaderSettings::read_order(const Config& reader) {
  order_.repeats = purpose_ == Purpose::training;
  order_.shuffles = purpose_ == Purpose::training;
  if (const auto randomize = order_.repeats ? reader.find("randomize") : reader.find_here("randomize")) {
    const std::string word = lower_case(randomize->text());
    order_.shuffles = word != "none" && (word == "auto" || randomize->flag()) && purpose_ != Purpose::writing;
  }
  order_.seed = reader.integer("randomizationSeed", 0);
  order_.keeps_data |= reader.flag("keepDataInMemory", false);
  order_.splits_frames = reader.flag("frameMode", false) && purpose_ != Purpose::writing;

  // CNTK's two spellings of a reader differ in what a window counts.
  const bool counts_samples = reader.flag("sampleBasedRandomizationWindow", reader.has("deserializers"));
  if (const auto window = reader.find("randomizationWindow")) {
    const int64_t size = window->integer_from(0);
    if (size == 0) {
      order_.shuffles = false;
    } else {
      has_window_ = true;
      order_.window = size;
      order_.window_counts_samples = counts_samples;
    }
  }
}

void ReaderSettings::read_truncation(const Config& reader) {
  const auto truncated = reader.find("truncated");
  const auto length = reader.find("truncationLength");
  if (purpose_ != Purpose::training) return;
  if (!truncated || !truncated->flag()) {
    if (length) warn_(length->describe("has no effect without truncated = true"));
    return;
  }
  if (order_.splits_frames) truncated->reject("frameMode leaves no sequences to truncate");
  if (length) {
    truncation_ = length->integer_from(1);
  } else {
    warn_(truncated->describe("has no effect without a truncationLength; whole sequences are used"));
  }
}

const ReaderSettings::Stream* ReaderSettings::find(std::string_view input) const {
  const Stream* alike = nullptr;
  for (const Stream& stream : streams_) {
    if (stream.setting.key() == input) return &stream;
    if (lower_case(stream.setting.key()) == lower_case(input)) alike = &stream;
  }
  return alike;
}

bool ReaderSettings::is_sparse(std::string_view input) const {
  const Stream* stream = find(input);
  return stream != nullptr && stream->is_sparse;
}

void ReaderSettings::check(const std::vector<Input>& inputs) const {
  if (inputs.empty()) reader_.reject("the network needs no input, so there is nothing to read");
  for (const Input& input : inputs) {
    const Stream* stream = find(input.name);
    if (stream == nullptr) {
      std::vector<std::string> names;
      for (const Stream& other : streams_) names.push_back(quote(other.setting.key()));
      reader_.reject(format("nothing feeds the network's input {}; the reader's inputs are {}", quote(input.name),
                            names.empty() ? "none" : join(names)));
    }
    const int64_t size = data::StreamRequest{.sample = input.sample}.size();
    if (size >= 0 && size != stream->size) {
      stream->setting.section().at("dim").reject(
          format("the network's input {} has {} values", quote(input.name), size));
    }
  }
}

ReaderSettings::Opened ReaderSettings::open(const std::vector<Input>& inputs, int threads) const {
  check(inputs);
  Opened opened{.streams = std::vector<size_t>(inputs.size())};
  OrderOptions options = order_;
  options.threads = threads;
  std::vector<std::vector<data::StreamRequest>> requests(sources_.size());
  size_t count = 0;
  for (const Stream& stream : streams_) {
    using Storage = data::StreamRequest::Storage;
    data::StreamRequest request{.names = {stream.alias},
                                .sample = {stream.size},
                                .storage = stream.is_sparse ? Storage::sparse : Storage::dense};
    bool is_needed = stream.is_counted;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (find(inputs[i].name) != &stream) continue;
      is_needed = true;
      request.wide |= inputs[i].wide;
      opened.streams[i] = count;
    }
    if (!is_needed) continue;
    if (stream.is_counted) options.counted_stream = count;
    requests[stream.source].push_back(std::move(request));
    ++count;
  }

  std::vector<std::unique_ptr<Deserializer>> parts;
  const bool needs_keys = sources_.size() > 1 || purpose_ == Purpose::writing;
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (!requests[i].empty()) parts.push_back(sources_[i](std::move(requests[i]), needs_keys));
  }
  std::unique_ptr<Deserializer> data = join_by_key(std::move(parts), warn_);
  const auto chunks = static_cast<int64_t>(data->chunk_count());
  if (!options.shuffles && !options.repeats) {
    options.window = std::min<int64_t>(options.window_counts_samples ? 1 : options.window, threads);
    options.window_counts_samples = false;
  } else if (!has_window_ && chunks <= 2 * options.window) {
    // That takes no more memory than the two windows that are held anyway, and is parsed only once.
    options.window = chunks;
  }
  opened.order = std::make_unique<Randomizer>(std::move(data), options);
  return opened;
}

}  // namespace cntk::feeding
