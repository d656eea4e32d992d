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

  ~StepLog() override;

  void launch(Session& session, DeviceState& device, const Launch& launch) override;
  void transfer(Session& session, const View& to, const View& from) override;
  void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                  const View& from) override;
  void adopt(const Ref<Storage>& storage) override;
  std::size_t launch_count() const noexcept override { return steps.size(); }
  void forget_launches_after(std::size_t count) noexcept override {
    while (steps.size() > count) steps.pop_back();
  }
  void touch(TensorImpl& /*tensor*/) override {}
  void touch_gradient(TensorImpl& /*leaf*/, bool /*reads*/) override {}
  void touch_flag(HostFlag& /*flag*/, bool /*reads*/) override {}

  Access access_to(const View& view);

  std::vector<Step> steps;
  std::vector<Seen> storages;

 private:
  int number_of(const Ref<Storage>& storage);

  std::unordered_map<const Storage*, int> numbers_;
};

}  // namespace tenon::detail
