#pragma once

// The recorder that lists launches.

#include "compiler/graph.hpp"

#include <unordered_map>

namespace tenon::detail {

/// Writes launches down as steps, whose buffer numbers are positions in `storages`.
class StepLog : public Recorder {
 public:
  struct Seen {
    Ref<Storage> storage;
    bool is_adopted = false;  ///< Made while this log was recording.
  };

  void launch(Session& session, DeviceState& device, const Launch& launch) override;
  void transfer(Session& session, const View& to, const View& from) override;
  void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                  const View& from) override;
  void adopt(Session& session, const Ref<Storage>& storage) override;
  bool holds(const Storage& storage) const noexcept override;
  void begin_transaction() override { before_transaction_ = steps.size(); }
  void end_transaction(bool commits) override;

  Access access_to(const View& view);

  std::vector<Step> steps;
  std::vector<Seen> storages;

 private:
  int number_of(const Ref<Storage>& storage);

  std::unordered_map<const Storage*, int> numbers_;
  std::unordered_map<int, DType> dtypes_;  ///< Of the storages, by number.
  std::size_t before_transaction_ = 0;
};

}  // namespace tenon::detail
