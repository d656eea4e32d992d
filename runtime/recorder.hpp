#pragma once

// The interface by which a compiled step takes a thread's launches.

#include "runtime/launch.hpp"
#include "runtime/modes.hpp"

#include <functional>

namespace tenon::detail {

struct TensorImpl;
class Collective;
class HostFlag;

/// One of the library's own loops, such as an optimizer's step. Its launches depend on nothing but these fields, the
/// thread's modes and its session, so a recorder that has seen them before can add the launches by itself.
struct LibraryLoop {
  /// Takes integers, enums, doubles, addresses that last, shapes, and whatever has a `describe(loop)`.
  template <class... Settings>
  void add_to_key(const Settings&... settings) {
    if constexpr (((std::is_integral_v<Settings> || std::is_enum_v<Settings>) && ...)) {
      key.append(std::array{static_cast<std::int64_t>(settings)...});
    } else {
      (add_setting(settings), ...);
    }
  }
  /// An operand, or the whole of one that has no storage.
  void add_view(const View& view) {
    add_to_key(view.source);
    if (view.storage) return operands.push_back(&view);
    add_to_key(view.offset, view.dtype, view.shape, view.strides);
  }

  SmallVector<std::int64_t, 256> key;     ///< Which loop it is, and its settings.
  SmallVector<const View*, 64> operands;  ///< All that it uses but does not make. Their layouts matter.
  SmallVector<View, 8> results;           ///< What it has made for its caller; without a storage for nothing.

 private:
  template <class Setting>
  void add_setting(const Setting& setting) {
    if constexpr (std::is_base_of_v<Shape, Setting>) {
      key.push_back(std::ssize(setting));
      key.append(setting);
    } else if constexpr (std::is_same_v<Setting, backend::Window>) {
      const auto& [down, along, groups, channels_last, deep] = setting;
      add_to_key(down, along, deep, groups, channels_last);
    } else if constexpr (std::is_same_v<Setting, backend::WindowAxis>) {
      const auto& [size, stride, padding, dilation] = setting;
      add_to_key(size, stride, padding, dilation);
    } else if constexpr (std::is_class_v<Setting>) {
      setting.describe(*this);
    } else if constexpr (std::is_integral_v<Setting> || std::is_enum_v<Setting>) {
      key.push_back(static_cast<std::int64_t>(setting));
    } else {
      key.push_back(Word::of(setting).integer);
    }
  }
};

/// While `modes.recorder` is set, it takes the thread's launches instead of the device.
class Recorder : Scope {
 public:
  virtual ~Recorder() = default;

  virtual void launch(Session& session, DeviceState& device, const Launch& launch) = 0;
  virtual void transfer(Session& session, const View& to, const View& from) = 0;
  virtual void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                          const View& from) = 0;
  /// New storage: either without memory, or for a frozen step a constant that the host has filled.
  virtual void adopt(Session& session, const Ref<Storage>& storage) = 0;
  /// Whether one of the storage's handles is the recorder's, which does not make the elements visible to the program.
  virtual bool holds(const Storage& storage) const noexcept = 0;

  /// The launches in between happen all or not at all; see `Transaction`.
  virtual void begin_transaction() = 0;
  virtual void end_transaction(bool commits) = 0;

  /// True if it has added all launches of `loop`, and given it its results. Otherwise the caller runs the loop, and
  /// then calls `end_loop`.
  virtual bool repeat_loop(LibraryLoop& /*loop*/) { return false; }
  virtual void end_loop(const LibraryLoop& /*loop*/) {}

  /// Comes before the host reads or addresses a storage.
  virtual void before_host_access(Session& /*session*/, const Ref<Storage>& /*storage*/) {}
  /// Calls `read` where the host may read `x`, which has gained an axis for each `vmap` whose samples it differs
  /// between.
  virtual void with_all_samples(const View& x, const std::function<void(const View&)>& read) { read(x); }
  /// The key and counter that draws use in place of the session's, or null.
  virtual const View* random_state() { return nullptr; }

  /// Each `touch` comes before the access. Unless `is_freezing()`, only the replacement of a gradient is reported.
  /// `touch` is for tensors made outside the recording.
  virtual void touch(TensorImpl& /*tensor*/) {}
  virtual void touch_gradient(TensorImpl& /*leaf*/, bool /*reads*/) {}
  virtual void touch_flag(HostFlag& /*flag*/, bool /*reads*/) {}

  /// Throws for a tensor that has escaped from a `vmap` inside this recorder.
  void require_values(const View& x) const {
    if (x.storage && x.storage->has_samples_after(vmap_)) Storage::fail_without_memory();
  }

 protected:
  std::uint64_t vmap_ = 0;  ///< The generation of the `vmap` that it is, if any.
};

/// Whether it pays to describe a `LibraryLoop`.
inline bool may_repeat_loops() noexcept { return modes.recorder != nullptr && !is_freezing(); }

/// How many handles the program has on `storage`, as far as this thread can tell.
inline int visible_handles(const Storage& storage) noexcept {
  return storage.use_count() - (modes.recorder != nullptr && modes.recorder->holds(storage) ? 1 : 0);
}

/// A switch on the host that a frozen step may depend on or set, such as a module's train or eval.
class HostFlag final : public Counted {
 public:
  explicit HostFlag(bool initial) noexcept : value(initial) {}

  bool get() {
    if (is_freezing()) modes.recorder->touch_flag(*this, true);
    return value;
  }
  void set(bool wanted) {
    if (is_freezing()) modes.recorder->touch_flag(*this, false);
    value = wanted;
  }

  std::atomic<bool> value;
};

/// The scope of an `op` that reads values on the host. `plan()` names the outermost one as what split a step.
class HostRead {
 public:
  /// Throws `CompileError` inside a frozen step, where no values exist yet.
  explicit HostRead(const char* op);

 private:
  Override<const char*> reader_;
};

/// Throws `CompileError` inside a frozen step, whose replays would not repeat `op`.
void refuse_in_frozen_step(const char* op);
/// A plan takes each storage in one dtype.
[[noreturn]] void fail_two_dtypes();
/// For `op` that must come after all earlier launches: runs those that are pending, or refuses in a frozen step.
void end_piece(const char* op);

}  // namespace tenon::detail
