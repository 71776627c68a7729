// farsync for C++20: the C API of farsync.h, with ownership and exceptions. That header says what
// each call does.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "farsync.h"

namespace farsync {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(farsync_status status, const char* message)
      : std::runtime_error(message), status_(status) {}

  farsync_status status() const { return status_; }

 private:
  farsync_status status_;
};

namespace detail {

inline void check(farsync_status status) {
  if (status != FARSYNC_OK) throw Error(status, farsync_last_error());
}

template <class T>
constexpr farsync_dtype dtype_of() {
  if constexpr (std::is_same_v<T, float>) return FARSYNC_F32;
  if constexpr (std::is_same_v<T, double>) return FARSYNC_F64;
  if constexpr (std::is_same_v<T, std::int64_t>) return FARSYNC_I64;
  if constexpr (std::is_same_v<T, std::int32_t>) return FARSYNC_I32;
  if constexpr (std::is_same_v<T, std::uint8_t>) return FARSYNC_U8;
  throw "for this type, fill in a farsync_buffer";
}

}  // namespace detail

// Any contiguous range on the host, as a buffer for a collective.
template <class Range>
farsync_buffer buffer(Range&& values) {
  constexpr farsync_dtype kType = detail::dtype_of<std::remove_cvref_t<decltype(*values.data())>>();
  return {const_cast<void*>(static_cast<const void*>(values.data())),
          static_cast<std::int64_t>(values.size()),
          kType,
          FARSYNC_CPU,
          nullptr,
          0};
}

// The same for memory on a GPU.
template <class T>
farsync_buffer cuda_buffer(T* data, std::int64_t count, int device_index, void* stream) {
  constexpr farsync_dtype kType = detail::dtype_of<T>();
  return {data, count, kType, FARSYNC_CUDA, stream, device_index};
}

// With these braces, a caller who leaves members out gets no -Wmissing-field-initializers.
// NOLINTBEGIN(readability-redundant-member-init)

// An empty vector or string stands for farsync_tensor's NULL.
struct Tensor {
  std::string name;
  void* data = nullptr;
  std::vector<std::int64_t> shape{};
  farsync_dtype dtype = FARSYNC_F32;
  farsync_kind kind = FARSYNC_TRAINED;
  std::vector<std::int64_t> slice_offset{}, slice_shape{}, strides{};
  std::string part{};
  std::vector<std::string> aliases{};
  farsync_device device = FARSYNC_CPU;
  void* stream = nullptr;
  int device_index = 0;
};

// As farsync_hooks, but they throw if they fail.
struct Hooks {
  std::function<void(const farsync_state&)> save{}, load{};
  std::function<void()> reset{};
};

namespace detail {

struct BoundHooks : Hooks {
  template <auto kHook, class... State>
  static const char* call(void* context, const State*... state) noexcept {
    auto& self = *static_cast<BoundHooks*>(context);
    try {
      (self.*kHook)(*state...);
      return nullptr;
    } catch (const std::exception& error) {
      return (self.failure = error.what()).c_str();
    }
  }

  std::string failure{};
};

// NOLINTEND(readability-redundant-member-init)

}  // namespace detail

// A collective in the background. If nobody has waited for it, its destructor does.
class Work {
 public:
  void wait() {
    if (work_) detail::check(farsync_wait(work_.release()));
  }

 private:
  friend class Agent;
  std::unique_ptr<farsync_work, decltype(&farsync_wait)> work_{nullptr, farsync_wait};
};

class Agent {
 public:
  explicit Agent(farsync_options options = {}) {
    options.struct_size = sizeof options;
    farsync_agent* agent = nullptr;
    detail::check(farsync_open(&options, &agent));
    agent_.reset(agent);
    place_.struct_size = sizeof place_;
    detail::check(farsync_get_place(get(), &place_));
  }

  farsync_agent* get() const { return agent_.get(); }
  const farsync_place& place() const { return place_; }

  std::uint64_t seed(std::uint64_t base) const {
    std::uint64_t seed = 0;
    detail::check(farsync_seed(get(), base, place_.rank, &seed));
    return seed;
  }

  // An index and a count.
  std::pair<std::int64_t, std::int64_t> data_shard() const {
    std::int64_t index = 0, count = 0;
    detail::check(farsync_data_shard(get(), place_.rank, place_.rank_count, &index, &count));
    return {index, count};
  }

  void add(const Tensor& tensor) { describe(farsync_add_tensor, tensor); }
  void move(const Tensor& tensor) { describe(farsync_move_tensor, tensor); }
  void set_stream(void* stream) { detail::check(farsync_set_stream(get(), stream)); }
  bool is_due() const { return farsync_is_due(get()) != 0; }

  void set_hooks(Hooks hooks) {
    using Bound = detail::BoundHooks;
    auto bound = std::make_unique<Bound>(Bound{std::move(hooks)});
    const farsync_hooks table{
        sizeof table, bound->save ? Bound::call<&Hooks::save, farsync_state> : nullptr,
        bound->load ? Bound::call<&Hooks::load, farsync_state> : nullptr,
        bound->reset ? +[](void* self) { return Bound::call<&Hooks::reset>(self); } : nullptr,
        bound.get()};
    detail::check(farsync_set_hooks(get(), &table));
    hooks_ = std::move(bound);
  }

  void drain() noexcept { farsync_drain(get()); }

  void join(std::int64_t total_steps = 0) { detail::check(farsync_join(get(), total_steps)); }

  void advance(std::int64_t samples = FARSYNC_SAMPLES_UNKNOWN) {
    detail::check(farsync_advance(get(), samples));
  }

  std::int64_t step() const { return farsync_step(get()); }

  void report(const std::string& name, double value) {
    detail::check(farsync_report(get(), name.c_str(), value));
  }

  // Calls `evaluate` with the anchor in the tensors.
  template <class Evaluate>
  decltype(auto) with_anchor(Evaluate&& evaluate) {
    detail::check(farsync_enter_anchor(get()));
    const std::unique_ptr<farsync_agent, decltype(&farsync_leave_anchor)> leave(
        get(), farsync_leave_anchor);
    return std::forward<Evaluate>(evaluate)();
  }

  void fail(const std::string& reason) { detail::check(farsync_fail(get(), reason.c_str())); }

  void finish() { detail::check(farsync_finish(get())); }

  farsync_stats stats() const {
    farsync_stats stats{};
    stats.struct_size = sizeof stats;
    detail::check(farsync_get_stats(get(), &stats));
    return stats;
  }

  // Given a `work`, each of these goes on in the background.
  void all_reduce(farsync_buffer values, farsync_reduction reduction, Work* work = nullptr) {
    start(work, farsync_all_reduce, values, reduction);
  }

  void reduce_scatter(farsync_buffer values, farsync_buffer share, farsync_reduction reduction,
                      Work* work = nullptr) {
    start(work, farsync_reduce_scatter, values, share, reduction);
  }

  void all_gather(farsync_buffer share, farsync_buffer values, Work* work = nullptr) {
    start(work, farsync_all_gather, share, values);
  }

  void all_to_all(std::span<const farsync_buffer> sends, std::span<const farsync_buffer> receives,
                  Work* work = nullptr) {
    if (std::ssize(sends) != place_.rank_count || std::ssize(receives) != place_.rank_count) {
      throw Error(FARSYNC_BAD_INPUT, "all_to_all needs one send and one receive for each rank");
    }
    start(work, farsync_all_to_all, sends.data(), receives.data());
  }

  void broadcast(farsync_buffer values, int root, Work* work = nullptr) {
    start(work, farsync_broadcast, values, root);
  }

 private:
  void describe(decltype(&farsync_add_tensor) call, const Tensor& tensor) {
    const auto per_dimension = [&](const std::vector<std::int64_t>& values) {
      if (values.empty()) return static_cast<const std::int64_t*>(nullptr);
      if (values.size() == tensor.shape.size()) return values.data();
      const std::string message = "the slice and strides of `" + tensor.name +
                                  "` need one number for each dimension of its shape";
      throw Error(FARSYNC_BAD_INPUT, message.c_str());
    };
    std::vector<const char*> aliases(tensor.aliases.size() + 1);
    for (std::size_t i = 0; i < tensor.aliases.size(); ++i) aliases[i] = tensor.aliases[i].c_str();
    const farsync_tensor described{sizeof(farsync_tensor),
                                   tensor.name.c_str(),
                                   tensor.data,
                                   tensor.dtype,
                                   tensor.kind,
                                   static_cast<int>(tensor.shape.size()),
                                   tensor.shape.data(),
                                   per_dimension(tensor.slice_offset),
                                   per_dimension(tensor.slice_shape),
                                   per_dimension(tensor.strides),
                                   tensor.part.c_str(),
                                   aliases.data(),
                                   tensor.device,
                                   tensor.stream,
                                   tensor.device_index};
    detail::check(call(get(), &described));
  }

  template <class Collective, class... Args>
  void start(Work* work, Collective collective, Args... args) {
    farsync_work* started = nullptr;
    detail::check(collective(get(), args..., work != nullptr ? &started : nullptr));
    if (work != nullptr) work->work_.reset(started);
  }

  std::unique_ptr<detail::BoundHooks> hooks_;
  std::unique_ptr<farsync_agent, decltype(&farsync_close)> agent_{nullptr, farsync_close};
  farsync_place place_{};
};

}  // namespace v1
}  // namespace farsync
