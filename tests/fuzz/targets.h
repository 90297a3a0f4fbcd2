// Each target gives a file to the product, as far as a run. It may throw an Error; anything else is a fault.
#pragma once

#include <string>
#include <string_view>

namespace cntk::fuzz {

void try_model(std::string_view bytes);
void try_checkpoint(std::string_view bytes);
/// What `Dictionary::Load` reads, and what C++ and C# keep in checkpoints and user-defined functions.
void try_dictionary(std::string_view bytes);

// These take a bundle: a config, and after it any files that it names, each behind a line "=== NAME".
void try_config(std::string_view bundle);
void try_readers(std::string_view bundle);
void try_networks(std::string_view bundle);

/// Runs the target of this name under a small budget, in an empty folder of the process's own.
void try_input(std::string_view target, std::string_view bytes);

/// Writes a bundle's files into the current folder, and gives its config.
std::string unpack(std::string_view bundle);

}  // namespace cntk::fuzz
