#include <absl/crc/crc32c.h>

#include <cstring>
#include <fstream>

#include "checkpoint/checkpoint.h"
#include "data/loader/packer.h"
#include "data/loader/randomizer.h"
#include "data/loader/reader_settings.h"
#include "fuzz/targets.h"
#include "sgd/v1_checkpoint.h"

namespace cntk::fuzz {
namespace {

using loader::ReaderSettings;

/// The config has a `reader`, and `inputs` with the size of each.
void read_minibatches(const Config& config, ReaderSettings::Purpose purpose, const loader::Cursor& from) {
  constexpr int64_t kLargestInput = 4096;
  constexpr int kMinibatches = 8;
  const ReaderSettings settings(config.at("reader"), purpose, [](const std::string& /*warning*/) {});
  const Config sizes = config.at("inputs").section();
  std::vector<ReaderSettings::Input> inputs;
  for (const std::string& name : sizes.keys())
    inputs.push_back({name, {std::min(sizes.at(name).integer_from(1), kLargestInput)}});
  const ReaderSettings::Opened opened = settings.open(inputs, 1);
  loader::Stretch stretch = loader::Stretch::first(0, 6 * settings.minibatch_factor());
  stretch.truncation = settings.truncation();
  loader::Packer packer(*opened.order, from, stretch);
  for (int count = 0; count < kMinibatches; ++count) {
    std::optional<loader::Plan> plan = packer.next();
    if (!plan) return;
    for (const data::StreamData& stream : plan->fill().batch.streams) {
      for (int64_t row = 0; row < stream.rows(); ++row) stream.best_of(row);
    }
  }
}

/// Otherwise nothing behind the check of the sum would be reached.
std::string with_right_checksum(std::string bytes) {
  if (bytes.size() < sizeof(uint32_t)) return bytes;
  const size_t end = bytes.size() - sizeof(uint32_t);
  const auto sum = static_cast<uint32_t>(absl::ComputeCrc32c(std::string_view(bytes).substr(0, end)));
  std::memcpy(&bytes[end], &sum, sizeof sum);
  return bytes;
}

void read_v1_checkpoint(const std::string& path) {
  Network network;
  const int weights = network.add_constant("W", DType::f32, {2, 3}, 0);
  network.nodes[weights].attributes.set("learnable", int64_t{1});
  using enum Learner::Kind;
  for (const Learner::Kind kind : {momentum, adagrad, fs_adagrad, rms_prop})
    cntk::sgd::read_cntk_checkpoint(path, network, weights, {.kind = kind});
}

}  // namespace

void try_readers(std::string_view bundle) {
  if (lower_case(bundle).find("runcommands") != std::string::npos) return;  // A shell must not see changed bytes.
  const auto purpose = bundle.size() % 2 == 0 ? ReaderSettings::Purpose::training : ReaderSettings::Purpose::writing;
  read_minibatches(Config::from_text(unpack(bundle)), purpose, {});
}

void try_checkpoint(std::string_view bytes) {
  std::ofstream("state.ckp", std::ios::binary) << with_right_checksum(std::string(bytes));
  if (!is_checkpoint("state.ckp")) return read_v1_checkpoint("state.ckp");
  const loader::Cursor cursor = read_checkpoint("state.ckp").progress.cursor;
  std::ofstream data("data.ctf");
  for (int frame = 0; frame < 40; ++frame) data << frame / 5 << " |x 1 2\n";
  data.close();
  const std::string config = format(R"(inputs = {{ x = 2 }}
      reader = {{ readerType = CNTKTextFormatReader; file = data.ctf; chunkSizeInBytes = 100; randomizationWindow = 2
                 truncated = {}; truncationLength = 2; input = {{ x = {{ dim = 2; format = dense }} }} }})",
                                    !cursor.lanes.empty());
  read_minibatches(Config::from_text(config), ReaderSettings::Purpose::training, cursor);
}

}  // namespace cntk::fuzz
