#include "data/formats/ctf.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

TextFormat ctf_format(const Opening& opening, bool has_ids) {
  const auto parse = [streams = opening.streams, has_ids](data::Lines lines, const Skip& skip) {
    const data::CtfOptions options{has_ids, skip, "give it an alias in the reader"};
    data::Batch batch = data::open_ctf(std::move(lines), streams, {}, options)->read({});
    if (!has_ids) batch.ids = std::vector<std::string>();
    return chunk_of(std::move(batch));
  };
  return {parse, opening.needs_keys && !has_ids,
          [has_ids](data::Lines lines) { return data::next_ctf_boundary(std::move(lines), has_ids); }};
}

}  // namespace

Sources ctf_sources(const Config& section) {
  const TextFile file(section);
  Source source{.window = file.window()};
  section.at("input");
  for (const Config& input : input_sections(section)) {
    source.streams.push_back(sized_stream_of(input, {"dim"}));
    source.streams.back().is_sparse = input.at("format").choice({"dense", "sparse"}) == 1;
  }
  source.open = [file, skips_ids = section.flag("skipSequenceIds", false)](Opening opening) {
    const bool has_ids = data::ctf_has_ids({file.path, 0, file.size(), 0}) && !skips_ids;
    TextFormat format = ctf_format(opening, has_ids);
    return file.open(std::move(format), std::move(opening));
  };
  return {source};
}

}  // namespace cntk::loader
