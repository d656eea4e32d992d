#pragma once

// A file that is written atomically.

#include "io/descriptor.hpp"

#include <string>
#include <string_view>

namespace tenon::detail {

/// A file that takes the place of `path` in one step, at `commit()`. Until then, and if that never comes, whatever is
/// at `path` stays as it was.
class OutputFile {
 public:
  /// Every error is a `FileError` that starts with `op` and names the path.
  OutputFile(const char* op, std::string path);
  ~OutputFile();

  void write(std::string_view bytes);
  /// Replaces the first bytes. Only `commit` may follow.
  void rewrite_start(std::string_view bytes);
  /// Waits until the bytes are on the disk.
  void commit();

 private:
  [[noreturn]] void give_up(const std::string& reason) const;
  /// Gives the file a temporary name; `create` makes it under one, and returns false with `errno` set if it cannot.
  template <class Create>
  void take_temporary_name(const Create& create);

  const char* op_;
  std::string path_;
  std::string target_;  ///< `path_` with symbolic links followed.
  std::string folder_;
  std::string temporary_;  ///< Empty while the file has no name.
  Descriptor descriptor_;
};

}  // namespace tenon::detail
