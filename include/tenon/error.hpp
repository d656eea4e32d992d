#pragma once

// The exceptions that Tenon throws.

#include <tenon/detail/api.hpp>

#include <stdexcept>

namespace tenon {

/// The base of everything that Tenon throws.
struct TENON_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Sizes or axes that do not fit the operation.
struct TENON_API ShapeError : Error {
  using Error::Error;
};

/// An element type that the operation does not take.
struct TENON_API DTypeError : Error {
  using Error::Error;
};

/// An index or class label outside its axis.
struct TENON_API IndexError : Error {
  using Error::Error;
};

/// Any other argument outside its range.
struct TENON_API ValueError : Error {
  using Error::Error;
};

/// A device that is missing or has failed, or a fallback in strict mode.
struct TENON_API DeviceError : Error {
  using Error::Error;
};

/// An allocation that failed even after the pool released its cache. The device stays usable.
struct TENON_API OutOfMemory : DeviceError {
  using DeviceError::DeviceError;
};

/// A gradient that cannot be computed correctly.
struct TENON_API AutogradError : Error {
  using Error::Error;
};

/// A frozen step that cannot be replayed faithfully, or a use of a tensor that a failed step has left without values.
struct TENON_API CompileError : Error {
  using Error::Error;
};

/// A file that is missing, damaged or in another format.
struct TENON_API FileError : Error {
  using Error::Error;
};

}  // namespace tenon
