#pragma once

// Marks what the library exports.

/// Marks what the shared library exports; everything else is hidden.
#define TENON_API __attribute__((visibility("default")))
