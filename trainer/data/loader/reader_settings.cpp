#include "data/loader/reader_settings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "data/loader/plugin_source.h"
#include "data/loader/randomizer.h"

namespace cntk::loader {
namespace {

struct Format {
  std::string_view reader_type;
  std::string_view deserializer_type;
  ReadSources* read;
  /// nbruttsineachrecurrentiter, rather than minibatchSize, says how many sequences a minibatch has.
  bool counts_sequences = false;
  bool splits_frames = false;
  bool stops_after_sweep = false;
};

constexpr auto kFormats = std::to_array<Format>({{"CNTKTextFormatReader", "CNTKTextFormatDeserializer", ctf_sources},
                                                 {"CNTKBinaryReader", "CNTKBinaryFormatDeserializer", cbf_sources},
                                                 {"ImageReader", "", image_reader_sources},
                                                 {"", "ImageDeserializer", image_sources},
                                                 {"", "Base64ImageDeserializer", base64_sources},
                                                 {"HTKMLFReader", "", htk_reader_sources, true, true},
                                                 {"HTKDeserializers", "", htk_reader_sources, false, true},
                                                 {"Kaldi2Reader", "", kaldi_sources, true, true},
                                                 {"KaldiReader", "", kaldi_sources, true, true},
                                                 {"", "HTKFeatureDeserializer", htk_sources},
                                                 {"", "HTKMLFDeserializer", htk_sources},
                                                 {"LMSequenceReader", "", lm_sources, true, false, true},
                                                 {"LUSequenceReader", "", lu_sources, true, false, true},
                                                 {"UCIFastReader", "", uci_sources},
                                                 {"LibSVMBinaryReader", "", libsvm_sources},
                                                 {"SparsePCReader", "", sparse_pc_sources},
                                                 {"CSVReader", "CSVDeserializer", csv_sources},
                                                 {"NumPyReader", "NumPyDeserializer", numpy_sources},
                                                 {"IDXReader", "IDXDeserializer", idx_sources}});

/// A plug-in's comes first, so that a format that we add later does not take its place.
std::pair<Format, Sources> read_section(const Config& section, const Setting& type, std::string_view Format::* name) {
  std::vector<std::string> known = plugin_deserializers();
  if (std::ranges::count(known, type.text()) != 0) return {Format{}, plugin_sources(type.text(), section)};
  for (const Format& format : kFormats) {
    if ((format.*name).empty()) continue;
    if (lower_case(format.*name) == lower_case(type.text())) return {format, format.read(section)};
    known.emplace_back(format.*name);
  }
  type.reject("this release can't read with that, unless you name a plug-in that does; it has " + join(known));
}

void accept_common_hints(const Config& section) {
  accept_hints(section, {"module", "traceLevel", "verbosity", "precision", "cacheIndex", "prefetch", "checkData",
                         "multiThreadedDeserialization", "useNumericSequenceKeys", "hashSequenceKeys"});
}

data::StreamRequest request_for(const StreamSettings& stream, const Ints& sample) {
  using Storage = data::StreamRequest::Storage;
  data::StreamRequest request{.names = {stream.alias},
                              .sample = sample,
                              .is_label = stream.is_label,
                              .storage = stream.is_sparse ? Storage::sparse : Storage::dense};
  if (request.size() < 0) request.sample = {stream.size};
  return request;
}

}  // namespace

ReaderSettings::ReaderSettings(const Setting& reader, Purpose purpose, Warn warn, Sources given, Warn tell)
    : reader_(reader),
      purpose_(purpose),
      warn_(std::move(warn)),
      tell_(tell ? std::move(tell) : warn_),
      sources_(std::move(given)) {
  const Config section = reader.section();
  Format format{};
  if (const auto list = section.find_here("deserializers")) {
    section.find_here("readerType");
    std::vector<std::string> faults;
    for (const Setting& element : list->list()) {
      const Config part = element.section();
      try {
        std::ranges::move(read_section(part, part.at("type"), &Format::deserializer_type).second,
                          std::back_inserter(sources_));
      } catch (const Error& error) {
        faults.emplace_back(error.what());
      }
      order_.keeps_data |= part.flag("keepDataInMemory", false);
      accept_common_hints(part);
    }
    if (!faults.empty()) fail_located(join(faults, "\n"));
    if (sources_.empty()) list->reject("the list is empty");
  } else if (sources_.empty()) {
    std::tie(format, sources_) = read_section(section, section.at("readerType"), &Format::reader_type);
  }
  stops_after_sweep_ = format.stops_after_sweep && !section.flag("dataMultiPass", false);
  check_streams();
  accept_common_hints(section);
  read_order(section, format.splits_frames);
  read_packing(section, format.counts_sequences);
}

std::vector<ReaderSettings::Input> ReaderSettings::all_streams() const {
  std::vector<Input> all;
  for (const Source& source : sources_) {
    const size_t first = all.size();
    for (const StreamSettings& stream : source.streams) all.push_back({stream.name, {stream.size}});
    if (!source.read_streams) continue;
    for (const StreamSettings& stored : source.read_streams()) {
      const auto listed = std::ranges::find(source.streams, stored.name, &StreamSettings::alias);
      if (listed == source.streams.end()) {
        all.push_back({stored.name, {stored.size}});
      } else if (listed->size < 0) {
        all[first + (listed - source.streams.begin())].sample = stored.shape.empty() ? Ints{stored.size} : stored.shape;
      }
    }
  }
  return all;
}

void ReaderSettings::check_streams() const {
  std::vector<const StreamSettings*> earlier;
  for (const Source& source : sources_) {
    for (const StreamSettings& stream : source.streams) {
      for (const StreamSettings* other : earlier) {
        if (other->name == stream.name) reader_.reject("two deserializers have an input called " + quote(stream.name));
        if (other->is_counted && stream.is_counted)
          reader_.reject(format("only one input may have definesMBSize, but {} and {} do", quote(other->name),
                                quote(stream.name)));
      }
      earlier.push_back(&stream);
    }
  }
}

void ReaderSettings::read_order(const Config& reader, bool splits_frames) {
  order_.repeats = order_.shuffles = purpose_ == Purpose::training;
  const auto take_window = [&](int64_t size, bool counts_samples) {
    order_.shuffles &= size > 0;
    has_window_ = size > 0;
    order_.window = size;
    order_.window_counts_samples = counts_samples;
  };
  if (const auto randomize = order_.repeats ? reader.find("randomize") : reader.find_here("randomize")) {
    const std::string word = lower_case(randomize->text());
    // The older readers take their window here.
    const bool is_window = word != "1" && !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
    order_.shuffles = word != "none" && (word == "auto" || is_window || randomize->flag());
    if (is_window) take_window(randomize->integer(), true);
  }
  // CNTK's two spellings of a reader differ in what a window counts.
  const bool counts_samples = reader.flag("sampleBasedRandomizationWindow", reader.has("deserializers"));
  if (const auto window = reader.find("randomizationWindow")) take_window(window->integer_from(0), counts_samples);
  const auto method = reader.find("readMethod");
  if ((method && method->choice({"none", "blockRandomize", "rollingWindow"}) == 0) || purpose_ == Purpose::writing)
    order_.shuffles = false;
  order_.seed = reader.integer("randomizationSeed", 0);
  order_.keeps_data |= reader.flag("keepDataInMemory", false);
  order_.splits_frames =
      reader.flag("frameMode", splits_frames && !reader.flag("truncated", false)) && purpose_ != Purpose::writing;
}

void ReaderSettings::read_packing(const Config& reader, bool counts_sequences) {
  const auto truncated = reader.find("truncated");
  const auto length = reader.find("truncationLength");
  const auto sequences = reader.find("nbruttsineachrecurrentiter");
  if (const auto mode = reader.find("minibatchMode"); mode && mode->choice({"partial", "full"}) == 1)
    warn_(mode->describe("has no effect: a last, smaller minibatch is always used"));
  if (purpose_ != Purpose::training) return;

  const bool is_truncated = truncated && truncated->flag();
  if (is_truncated && order_.splits_frames) truncated->reject("frameMode leaves no sequences to truncate");
  if (is_truncated && length) {
    truncation_ = length->integer_from(1);
    return;
  }
  if (length) warn_(length->describe("has no effect without truncated = true"));
  const bool is_speech = sources_[0].length != JoinPart::Length::own;
  const bool is_by_lane = is_truncated && (counts_sequences || (is_speech && !reader.has("deserializers")));
  if (is_by_lane) {
    truncation_ = INT64_MAX;
  } else if (is_truncated) {
    warn_(truncated->describe("has no effect without a truncationLength; whole sequences are used"));
  }
  if (is_by_lane || (counts_sequences && !order_.splits_frames)) {
    const Ints counts = sequences ? sequences->integers() : Ints{1};
    order_.sequences = std::clamp<int64_t>(counts[0], 0, INT16_MAX);
    if (sequences && std::ranges::count(counts, counts[0]) != std::ssize(counts))
      warn_(sequences->describe("has no effect after its first value, which holds for every epoch"));
  }
}

std::optional<ReaderSettings::Match> ReaderSettings::find(std::string_view input) const {
  std::optional<Match> alike;
  for (size_t source = 0; source < sources_.size(); ++source) {
    for (const StreamSettings& stream : sources_[source].streams) {
      if (stream.name == input) return Match{source, stream};
      if (lower_case(stream.name) == lower_case(input)) alike = {source, stream};
    }
  }
  return alike;
}

ReaderSettings::Match ReaderSettings::match(const Input& input) const {
  std::optional<Match> found = find(input.name);
  const auto open_ended = std::ranges::find(sources_, true, &Source::has_unlisted_streams);
  if (!found && open_ended != sources_.end())
    found = {static_cast<size_t>(open_ended - sources_.begin()), {input.name}};
  if (!found) {
    std::vector<std::string> names;
    for (const Source& source : sources_) {
      for (const StreamSettings& stream : source.streams) names.push_back(quote(stream.name));
    }
    reader_.reject(format("nothing feeds the network's input {}; the reader's inputs are {}", quote(input.name),
                          names.empty() ? "none" : join(names)));
  }
  const int64_t size = data::StreamRequest{.sample = input.sample}.size();
  const int64_t given = found->stream.size;
  if (size < 0 && given < 0)
    reader_.reject(format("neither the network nor the reader gives the size of {}", quote(input.name)));
  if (size >= 0 && given >= 0 && size != given) {
    found->stream.size_key.value_or(reader_).reject(
        format("the network's input {} has {} values, and the reader's has {}", quote(input.name), size, given));
  }
  return *found;
}

void ReaderSettings::check(const std::vector<Input>& inputs) const {
  if (inputs.empty()) reader_.reject("the network needs no input, so there is nothing to read");
  for (const Input& input : inputs) match(input);
}

OrderOptions ReaderSettings::order_for(const Source& first, int64_t chunks, int threads) const {
  OrderOptions options = order_;
  options.reads_ahead = std::ranges::none_of(sources_, &Source::needs_callers_thread);
  options.threads = options.reads_ahead ? threads : 1;
  if (!has_window_ || !first.takes_window || (!options.shuffles && !options.repeats)) {
    options.window_counts_samples = false;
    // Two windows are held anyway, and data that fits in one is parsed only once.
    options.window = chunks <= 2 * first.window ? chunks : first.window;
  }
  if (!options.shuffles && !options.repeats) options.window = std::min<int64_t>(options.window, threads);
  return options;
}

ReaderSettings::Opened ReaderSettings::open(const std::vector<Input>& inputs, int threads) const {
  check(inputs);
  std::vector<Match> matches;
  for (const Input& input : inputs) matches.push_back(match(input));

  Opened opened{.streams = std::vector<size_t>(inputs.size())};
  std::optional<size_t> counted;
  std::vector<JoinPart> parts;
  const Source* first = nullptr;
  for (size_t source = 0, count = 0; source < sources_.size(); ++source) {
    Opening opening{.needs_keys = sources_.size() > 1 || purpose_ == Purpose::writing, .warn = warn_, .tell = tell_};
    const auto add = [&](const StreamSettings& stream, const Ints& sample) {
      if (stream.is_counted) counted = count;
      opening.streams.push_back(request_for(stream, sample));
      return count++;
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (matches[i].source != source) continue;
      opened.streams[i] = add(matches[i].stream, inputs[i].sample);
      opening.streams.back().dtype = inputs[i].dtype;
      opening.streams.back().headings = inputs[i].headings;
    }
    for (const StreamSettings& stream : sources_[source].streams) {
      // The first source decides which sequences there are, even if it feeds no input.
      const bool gives_keys = source == 0 && opening.streams.empty();
      if (stream.size > 0 && (gives_keys || (stream.is_counted && !counted))) add(stream, {stream.size});
    }
    if (opening.streams.empty()) continue;
    if (first == nullptr) first = &sources_[source];
    // Only speech says how long its partners must be.
    const bool is_aligned = first->length == JoinPart::Length::same;
    parts.push_back(
        {sources_[source].open(std::move(opening)), is_aligned ? sources_[source].length : JoinPart::Length::own});
  }

  DeserializerPtr data = join_by_key(std::move(parts), warn_);
  OrderOptions options = order_for(*first, static_cast<int64_t>(data->chunk_count()), threads);
  options.counted_stream = counted;
  opened.order = std::make_unique<Randomizer>(std::move(data), options);
  return opened;
}

}  // namespace cntk::loader
