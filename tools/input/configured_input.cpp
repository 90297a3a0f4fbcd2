#include "input/configured_input.h"

#include <algorithm>

#include "base/error.h"
#include "base/thread_pool.h"
#include "data/loader/prefetcher.h"
#include "data/loader/randomizer.h"
#include "data/loader/reader_settings.h"
#include "input/messages.h"
#include "plugins/plugins.h"

namespace cntk::input {
namespace {

using loader::ReaderSettings;

class ConfiguredReader final : public data::Reader {
 public:
  ConfiguredReader(ReaderSettings::Opened opened, data::Shard shard) : opened_(std::move(opened)), shard_(shard) {}

  /// The first call's limit holds for all.
  data::Batch read(const data::BatchLimit& limit) override {
    if (!minibatches_) {
      int64_t size = 1;
      for (const data::StreamRequest& stream : opened_.order->data().streams()) {
        if (stream.storage == data::StreamRequest::Storage::dense) size += stream.size();
      }
      const int64_t samples = std::min({limit.sequences, limit.rows, limit.values / size + 1});
      minibatches_.emplace(loader::Packer(*opened_.order, {}, loader::Stretch::first(0, samples)));
    }
    while (loader::Minibatch* minibatch = minibatches_->next()) {
      progress_ = minibatch->sweeps;
      data::Batch& batch = minibatch->batch;
      std::vector<data::StreamData> streams = std::exchange(batch.streams, {});
      for (const size_t stream : opened_.streams) batch.streams.push_back(std::move(streams[stream]));
      if (shard_.count == 1) return std::move(batch);
      std::vector<size_t> own;
      for (size_t i = 0; i < batch.size(); ++i) {
        if (shard_.holds(sequences_++)) own.push_back(i);
      }
      if (!own.empty()) return batch.select(own);
    }
    return {};
  }

  double progress() const override { return progress_; }

 private:
  ReaderSettings::Opened opened_;
  data::Shard shard_;
  std::optional<loader::Prefetcher> minibatches_;
  int64_t sequences_ = 0;
  double progress_ = 0;
};

/// `path` names sections, with dots between them. A command stands for its reader.
Setting reader_at(Config section, const std::string& path) {
  for (const std::string_view name : data::words_of(path, ".")) {
    Setting found = section.at(name);
    section = found.section();
    if (section.find_here("readerType") || section.find_here("deserializers")) return found;
  }
  return section.at("reader");
}

Config config_of(const std::string& path, const Options& options) {
  std::vector<std::string> arguments{"configFile=" + path};
  arguments.insert(arguments.end(), options.settings.begin(), options.settings.end());
  return Config::from_arguments(arguments);
}

/// A config whose `reader` has just the deserialiser that the command line describes.
Config config_for_deserializer(const std::string& path, const Options& options) {
  using Kind = ConfigTree::Kind;
  ConfigTree part{Kind::section, "", "", {{Kind::text, "type", options.deserializer}, {Kind::text, "file", path}}};
  for (const std::string& setting : options.settings) {
    const size_t split = setting.find('=');
    if (split == std::string::npos) fail("--set: expected NAME=VALUE, found {}", setting);
    part.parts.push_back({Kind::text, setting.substr(0, split), setting.substr(split + 1)});
  }
  const ConfigTree reader{Kind::section, "reader", "", {{Kind::list, "deserializers", "", {part}}}};
  return Config::from_tree({Kind::section, "", "", {reader}}, "--deserializer");
}

}  // namespace

std::unique_ptr<data::Reader> open_configured(const std::string& path, const Options& options,
                                              const std::vector<data::StreamRequest>& requests) {
  for (const std::string& plugin : options.plugins) add_program_plugin(plugin);
  const bool has_config = !options.reader.empty();
  const Config config = has_config ? config_of(path, options) : config_for_deserializer(path, options);
  const ReaderSettings reader(reader_at(config, has_config ? options.reader : "reader"),
                              ReaderSettings::Purpose::writing, warn, {}, tell);
  if (!has_config) std::ranges::for_each(config.unread_keys(), warn);
  std::vector<ReaderSettings::Input> inputs;
  for (const data::StreamRequest& request : requests) {
    const auto listed =
        std::ranges::find_if(request.names, [&](const std::string& name) { return reader.lists(name); });
    inputs.push_back(
        {listed == request.names.end() ? request.names[0] : *listed, request.sample, request.dtype, request.headings});
  }
  const int threads = options.threads > 0 ? options.threads : available_cores();
  return std::make_unique<ConfiguredReader>(reader.open(inputs, threads), options.shard);
}

}  // namespace cntk::input
