// The files that are being read, which must therefore stay as they are. Any thread may call.
#pragma once

#include <cstdio>
#include <string>

namespace cntk {

struct FileBytes;

/// If they are a MappedFile's, fails if someone has written over that file since it was opened.
void expect_unchanged(const FileBytes& file);

/// Until this is called, nothing is noted: a library's caller may well load a model and save another over it.
void protect_inputs();

/// MappedFile does this itself. A file is known under all its names. Anything but a regular file is passed over.
void note_input(const std::string& path);
void note_input(std::FILE* stream);
/// For a file that is meant to be read and then replaced, such as a checkpoint.
void forget_input(const std::string& path);

/// Fails if there is a file, and it is an input or is read-only. AtomicFile does this itself.
void check_may_replace(const std::string& path);

}  // namespace cntk
