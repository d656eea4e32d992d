#pragma once

// What a launch is apart from its operands and its shape, kept once so that a trace names it by one number.

#include "compiler/graph.hpp"

namespace tenon::detail {

struct LaunchType {
  Step step;  ///< Without a shape or operands.
  std::uint32_t serial = 0;
  bool may_throw = false;  ///< On the host, for the values that it finds.
  bool is_copy = false;    ///< A map that stores its one input, perhaps in another dtype.
};

class LaunchTypes {
 public:
  const LaunchType& of_launch(Session& session, DeviceState& device, const LaunchHeader& header);
  /// `name` tells a collective from a transfer.
  const LaunchType& of_transfer(Session& session, const View& to, const View& from, const char* name);

  std::size_t size() const noexcept { return types_.size(); }
  /// One that the program has let go of, or null.
  Ref<Session> ended_session() const;
  void forget(const Session& session);
  void clear();

 private:
  const LaunchType* find(const Session& session, const DeviceState& device, const LaunchHeader& header,
                         bool is_transfer, bool is_recomputed) const;
  const LaunchType& add(Step step);
  void index(const LaunchType& type) noexcept;
  void index_all(std::size_t table_size);

  std::vector<std::unique_ptr<LaunchType>> types_;
  std::vector<const LaunchType*> table_ = std::vector<const LaunchType*>(64);  ///< Open addressing.
  std::vector<Session*> sessions_;
  std::uint32_t last_serial_ = 0;
};

}  // namespace tenon::detail
