#pragma once

// The flags and error handling that the examples share.

#include <tenon/io/summary_writer.hpp>

#include <cxxopts.hpp>

#include <exception>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

/// Flags that take a value, each with its default.
inline auto text_or(const std::string& fallback) { return cxxopts::value<std::string>()->default_value(fallback); }
inline auto integer_or(int fallback) { return cxxopts::value<int>()->default_value(std::to_string(fallback)); }
inline auto list_or(const std::string& fallback) {
  return cxxopts::value<std::vector<std::string>>()->default_value(fallback);
}

/// The value of an integer flag that must be 1 or more.
inline int positive_flag(const cxxopts::ParseResult& flags, const std::string& name) {
  const int value = flags[name].as<int>();
  if (value < 1) throw std::invalid_argument("--" + name + " must be at least 1, not " + std::to_string(value));
  return value;
}

/// The flags that the training programs share.
inline cxxopts::Option device_option() {
  return {"device", "auto, cpu, cuda, cuda:N, or a plug-in's NAME or NAME:N", text_or("auto"), "NAME"};
}
inline cxxopts::Option strict_option() { return {"strict", "Fail if an op would fall back to the CPU"}; }
inline cxxopts::Option picture_option() {
  return {"picture", "Draw the result", cxxopts::value<std::string>(), "FILE.svg"};
}
inline cxxopts::Option log_option() {
  return {"log", "Write scalars for TensorBoard to this folder", cxxopts::value<std::string>(), "DIR"};
}

/// A writer, if `--log` was given.
inline std::optional<tenon::SummaryWriter> log_flag(const cxxopts::ParseResult& flags) {
  if (flags.count("log") == 0) return std::nullopt;
  return tenon::SummaryWriter(flags["log"].as<std::string>());
}

/// The body of a `main`: parses the flags, answers `--help`, and turns any exception into a message and exit status 1.
inline int run_program(const char* name, const char* purpose, std::initializer_list<cxxopts::Option> options,
                       std::span<char*> arguments, void (*run)(const cxxopts::ParseResult&)) {
  try {
    cxxopts::Options program(name, purpose);
    program.set_width(110).add_options("", options);
    program.add_options()("h,help", "Show this text");
    const cxxopts::ParseResult flags = program.parse(static_cast<int>(arguments.size()), arguments.data());
    if (!flags.unmatched().empty()) throw cxxopts::exceptions::parsing("Unexpected argument " + flags.unmatched()[0]);
    if (flags["help"].as<bool>()) {
      std::cout << program.help();
    } else {
      run(flags);
    }
    return 0;
  } catch (const cxxopts::exceptions::exception& error) {
    std::cerr << name << ": " << error.what() << "; see --help\n";
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
  }
  return 1;
}
