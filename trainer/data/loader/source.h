#pragma once

#include "config/config.h"
#include "data/loader/join.h"

namespace cntk::loader {

/// A stream, as a config describes it.
struct StreamSettings {
  std::string name;  ///< of the input that it feeds
  std::string alias = name;
  int64_t size = -1;  ///< of a sample, if the config says
  std::optional<Setting> size_key;
  bool is_sparse = false;
  bool is_label = false;  ///< a class's name or number stands for a one-hot sample
  bool is_counted = false;
  Ints shape;  ///< of a sample, if the file tells more than its size
};

/// What a source is opened for.
struct Opening {
  Requests streams;  ///< each named by its alias
  /// Otherwise, sequences that the file does not name may have any keys.
  bool needs_keys;
  Warn warn;
  /// Takes what the user should know, though nothing is wrong.
  Warn tell = warn;
};

/// A file, or a list of them, as a config describes it.
struct Source {
  std::vector<StreamSettings> streams;
  std::function<DeserializerPtr(Opening)> open;
  /// How many chunks are shuffled at once, unless the config says.
  int64_t window = 1;
  /// The file names its streams, so the config need not list them.
  bool has_unlisted_streams = false;
  bool takes_window = true;
  JoinPart::Length length = JoinPart::Length::own;
  /// If the file says what its streams are like: reads that.
  std::function<std::vector<StreamSettings>()> read_streams;
  /// It is the host program's code, so no thread of ours may call it.
  bool needs_callers_thread = false;
};
using Sources = std::vector<Source>;

/// Each reads the section of a reader, or of one deserialiser, and opens no file.
using ReadSources = Sources(const Config& section);
ReadSources ctf_sources, cbf_sources, libsvm_sources, sparse_pc_sources, uci_sources, csv_sources, numpy_sources,
    idx_sources;
ReadSources image_reader_sources, image_sources, base64_sources, htk_reader_sources, htk_sources, kaldi_sources,
    lm_sources, lu_sources;

/// The sections directly inside this one that have any of the keys.
std::vector<Config> sections_with(const Config& section, std::initializer_list<std::string_view> keys);
/// Each of the sections inside `input`, if there is one.
std::vector<Config> input_sections(const Config& section);
/// From its name, `alias`, `definesMBSize`, and the first of `size_keys` that it has.
StreamSettings stream_of(const Config& section, std::initializer_list<std::string_view> size_keys);
/// The same, where there must be a size.
StreamSettings sized_stream_of(const Config& section, std::initializer_list<std::string_view> size_keys);
/// Counts the keys as read. They were hints for CNTK's caches, threads and messages, and change no result.
void accept_hints(const Config& section, std::initializer_list<std::string_view> keys);

}  // namespace cntk::loader
