#include "data/loader/plugin_source.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/loader/batches.h"
#include "plugins/plugins.h"

namespace cntk::loader {
namespace {

/// Of chunks of a few megabytes, about as much as other readers shuffle at once.
constexpr int64_t kWindow = 64;

class OpenData {
 public:
  OpenData(const cntk_plugin_deserializer& code, const PluginSettings& settings) : code_(code) {
    check_plugin_call(code.name, code.open(settings.plain().data(), &data_));
  }
  OpenData(const OpenData&) = delete;
  OpenData& operator=(const OpenData&) = delete;
  ~OpenData() {
    if (code_.close != nullptr) code_.close(data_.instance);
  }

  std::span<const cntk_plugin_stream> streams() const {
    if (data_.streams == nullptr || data_.stream_count == 0) fail("{}: it has no streams", code_.name);
    const std::span all(data_.streams, data_.stream_count);
    for (const cntk_plugin_stream& stream : all) {
      if (stream.name == nullptr || stream.width < 1 ||
          (stream.type != CNTK_TYPE_FLOAT32 && stream.type != CNTK_TYPE_FLOAT64))
        fail("{}: each stream needs a name, a width, and the type float32 or float64", code_.name);
    }
    return all;
  }
  size_t chunk_count() const { return data_.chunk_count; }
  const char* read(size_t index, cntk_plugin_add add, void* chunk) const {
    return code_.read(data_.instance, index, add, chunk);
  }

 private:
  const cntk_plugin_deserializer& code_;
  cntk_plugin_data data_{};
};

template <class T>
void add_samples(data::StreamData& to, const cntk_plugin_samples& given) {
  if (given.length < 0) fail("its length is {}", given.length);
  const auto* values = static_cast<const T*>(given.values);
  if (!to.is_sparse()) {
    if (given.length > 0 && values == nullptr) fail("its values are null");
    append(to, std::span(values, given.length * element_count(to.sample)));
    return end_sequence(to, given.length);
  }
  for (int64_t row = 0; row < given.length; ++row) {
    const int64_t* starts = given.row_starts;
    if (starts == nullptr || starts[row] < 0 || starts[row + 1] < starts[row]) fail("its row_starts are null, or fall");
    if (starts[row + 1] > starts[row] && (values == nullptr || given.columns == nullptr))
      fail("its values or columns are null");
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) add_entry(to, given.columns[i], values[i]);
    end_sparse_sample(to);
  }
  end_sequence(to, given.length);
}

/// A chunk that a plug-in is reading. An exception must not pass through the plug-in's code, so it waits here.
struct Filling {
  static const char* add(void* chunk, const char* key, const cntk_plugin_samples* streams) noexcept {
    Filling& filling = *static_cast<Filling*>(chunk);
    try {
      if (!filling.fault) filling.add_sequence(key, streams);
    } catch (...) {
      filling.fault = std::current_exception();
    }
    return filling.fault ? "a sequence was refused" : nullptr;
  }

  void add_sequence(const char* key, const cntk_plugin_samples* given) {
    if (key == nullptr || given == nullptr) fail("a sequence's key or streams are null");
    for (size_t i = 0; i < positions.size(); ++i) {
      const cntk_plugin_stream& stream = offered[positions[i]];
      try {
        (stream.type == CNTK_TYPE_FLOAT64 ? add_samples<double> : add_samples<float>)(batch.streams[i],
                                                                                      given[positions[i]]);
      } catch (const Error& error) {
        fail("the sequence {}: the stream {}: {}", quote(key), quote(stream.name), error.what());
      }
    }
    batch.ids.emplace_back(key);
  }

  std::span<const cntk_plugin_stream> offered;
  std::span<const size_t> positions;
  data::Batch batch;
  std::exception_ptr fault;
};

class PluginDeserializer final : public Deserializer {
 public:
  PluginDeserializer(const cntk_plugin_deserializer& code, const PluginSettings& settings, Requests requests)
      : Deserializer(code.name, std::move(requests)), data_(code, settings), offered_(data_.streams()) {
    for (const data::StreamRequest& request : streams()) {
      const cntk_plugin_stream& stream = stream_for(request);
      set_sparse(positions_.size(), stream.sparse != 0);
      positions_.push_back(&stream - offered_.data());
    }
    if (data_.chunk_count() == 0) fail("{}: there is no data", name());
  }

  size_t chunk_count() const override { return data_.chunk_count(); }

  ChunkPtr read(size_t chunk) override {
    Filling filling{offered_, positions_, data::Batch(streams())};
    const char* message = data_.read(chunk, Filling::add, &filling);
    if (filling.fault) with_context(name(), [&] { std::rethrow_exception(filling.fault); });
    check_plugin_call(name().c_str(), message);
    return chunk_of(std::move(filling.batch));
  }

 private:
  const cntk_plugin_stream& stream_for(const data::StreamRequest& request) const {
    std::vector<std::string> names;
    for (const cntk_plugin_stream& stream : offered_) {
      names.push_back(quote(stream.name));
      if (!request.is_called(stream.name)) continue;
      if (stream.width == request.size()) return stream;
      fail("{}: the stream {} has {} values in a sample, but {} are needed", name(), names.back(), stream.width,
           request.size());
    }
    fail("{}: it has no stream {}, only {}; give the input an alias", name(), quote(request.names[0]), join(names));
  }

  OpenData data_;
  std::span<const cntk_plugin_stream> offered_;
  std::vector<size_t> positions_;  // of each request, among those offered
};

}  // namespace

std::vector<std::string> plugin_deserializers() { return program_plugins().deserializer_names(); }

Sources plugin_sources(const std::string& type, const Config& section) {
  const cntk_plugin_deserializer& code = *program_plugins().deserializer(type);
  const PluginSettings settings(code.settings, [&](const std::string& name) -> std::optional<std::string> {
    const std::optional<Setting> given = section.find(name);
    if (!given) return std::nullopt;
    return name == "file" ? given->path() : given->text();
  });
  Source source{.window = kWindow, .has_unlisted_streams = true};
  for (const Config& input : input_sections(section)) {
    source.streams.push_back(stream_of(input, {"dim"}));
    accept_hints(input, {"format"});
  }
  source.open = [&code, settings](Opening opening) {
    return std::make_unique<PluginDeserializer>(code, settings, std::move(opening.streams));
  };
  source.read_streams = [&code, settings] {
    const OpenData data(code, settings);
    std::vector<StreamSettings> streams;
    for (const cntk_plugin_stream& stream : data.streams())
      streams.push_back({.name = stream.name, .size = stream.width, .is_sparse = stream.sparse != 0});
    return streams;
  };
  return {source};
}

}  // namespace cntk::loader
