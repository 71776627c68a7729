// The C API: it checks and converts arguments, and turns exceptions into statuses.
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "core/run_file.h"
#include "farsync.h"
#include "region_agent/rank_agent.h"

struct farsync_agent : farsync::RankAgent {
  using RankAgent::RankAgent;
};

struct farsync_work {
  farsync_agent* agent;
  farsync::Completion completion;
};

namespace farsync {
namespace {

static_assert(FARSYNC_BOOL == static_cast<int>(DType::boolean));
static_assert(FARSYNC_CUDA == static_cast<int>(Device::cuda));
static_assert(FARSYNC_LOCAL == static_cast<int>(Kind::local));
static_assert(FARSYNC_MAX == static_cast<int>(Reduction::max));
static_assert(FARSYNC_INTERRUPTED == static_cast<int>(Error::Cause::interrupted));
static_assert(FARSYNC_STOPPED == static_cast<int>(Error::Cause::stopped));

thread_local std::string last_error;

farsync_status guarded(const auto& call) noexcept {
  try {
    call();
    return FARSYNC_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<farsync_status>(error.cause());
  } catch (const std::exception& error) {
    last_error = error.what();
    return FARSYNC_FAILED;
  }
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("`{}` is NULL", name);
  return *pointer;
}

// For calls that use the agent's threads, which a fork does not copy.
farsync_agent& live(farsync_agent* agent) {
  if (required(agent, "agent").forked()) refuse("a forked child cannot use its parent's agent");
  return *agent;
}

// A struct may come from a program built against an older header, and so be shorter than ours.
template <class T>
std::size_t size_shared_with(const T* theirs) {
  const std::size_t size = required(theirs, "the struct").struct_size;
  if (size <= sizeof(std::size_t))
    refuse("`struct_size` is {}: set it to the struct's sizeof", size);
  return std::min(size, sizeof(T));
}

template <class T>
T read_struct(const T* theirs) {
  T ours{};
  std::memcpy(&ours, theirs, size_shared_with(theirs));
  return ours;
}

template <class T>
void write_struct(T* theirs, T ours) {
  ours.struct_size = size_shared_with(theirs);
  std::memcpy(theirs, &ours, ours.struct_size);
}

template <class Enum>
Enum to_enum(int value, Enum last, std::string_view what) {
  if (value < 0 || value > static_cast<int>(last)) refuse("{} is not a {}", value, what);
  return static_cast<Enum>(value);
}

Reduction to_reduction(int value) { return to_enum(value, Reduction::max, "farsync_reduction"); }

Buffer to_buffer(const farsync_buffer& buffer) {
  const Device device = to_enum(buffer.device, Device::cuda, "farsync_device");
  return {buffer.data, buffer.count, to_enum(buffer.dtype, DType::boolean, "farsync_dtype"),
          device == Device::cpu ? Stream{} : Stream{device, buffer.device_index, buffer.stream}};
}

std::string setting(const char* given, const char* variable) {
  const char* value = given != nullptr ? given : std::getenv(variable);
  return value != nullptr ? value : "";
}

int number_from_environment(const char* variable, int absent) {
  const std::string text = setting(nullptr, variable);
  if (text.empty()) return absent;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || *end != '\0')
    refuse("{} is {:?}, which is no number", variable, text);
  return number;
}

RankAgent::Options to_options(const farsync_options& given) {
  RankAgent::Options options{.region = setting(given.region, "FARSYNC_REGION"),
                             .security = Security::from_environment(),
                             .rank = given.rank,
                             .ranks = given.rank_count,
                             .state_dir = setting(given.state_dir, "FARSYNC_STATE_DIR"),
                             .incarnation = number_from_environment("FARSYNC_INCARNATION", 0)};
  if (const std::string address = setting(given.coordinator, "FARSYNC_COORDINATOR");
      !address.empty()) {
    options.coordinator = Endpoint::parse(address);
    if (options.region.empty()) refuse("FARSYNC_REGION is not set: name a region of the run file");
  } else if (options.region.empty()) {
    options.region = "local";
  }
  if (given.rank_count == 0) {
    options.rank = number_from_environment("RANK", 0);
    options.ranks = number_from_environment("WORLD_SIZE", 1);
  }
  if (options.rank < 0 || options.rank >= options.ranks || options.ranks > kMaxRegionRanks) {
    refuse("RANK is {} and WORLD_SIZE is {}: they count within a region, of at most {} ranks",
           options.rank, options.ranks, kMaxRegionRanks);
  }
  if (given.interrupted != nullptr) {
    options.interrupted = [given] { return given.interrupted(given.context) != 0; };
  }
  return options;
}

TrainerHooks to_hooks(const farsync_hooks& given) {
  const auto check = [](const char* failure) {
    if (failure != nullptr) fail("{}", failure);
  };
  const auto with_state = [&](auto* hook) -> std::function<void(const TrainerHooks::State&)> {
    if (hook == nullptr) return nullptr;
    return [=, context = given.context](const TrainerHooks::State& state) {
      const farsync_state theirs{sizeof theirs, state.directory.c_str(), state.step.number,
                                 state.ranks, state.exact ? 1 : 0};
      check(hook(context, &theirs));
    };
  };
  TrainerHooks hooks{with_state(given.save), with_state(given.load)};
  if (given.reset != nullptr) hooks.reset = [=] { check(given.reset(given.context)); };
  return hooks;
}

HeldTensor to_tensor(const farsync_tensor& given) {
  HeldTensor tensor;
  TensorSpec& spec = tensor.spec;
  spec.name = &required(given.name, "name");
  if (given.dimensions < 0 || given.dimensions > static_cast<int>(kMaxDimensions)) {
    refuse("`{}` has {} dimensions, and the limit is {}", spec.name, given.dimensions,
           kMaxDimensions);
  }
  const auto numbers = [&](const std::int64_t* values, const Shape& absent) {
    return values != nullptr ? Shape(values, values + given.dimensions) : absent;
  };
  if (given.dimensions > 0) spec.shape = numbers(&required(given.shape, "shape"), {});
  spec.kind = to_enum(given.kind, Kind::local, "farsync_kind");
  spec.part = given.part != nullptr ? given.part : "";
  for (const char* const* alias = given.aliases; alias != nullptr && *alias != nullptr; ++alias) {
    spec.aliases.emplace_back(*alias);
  }
  // Which of a tied tensor's names came first must not matter.
  spec.aliases.push_back(spec.name);
  std::ranges::sort(spec.aliases);
  spec.name = spec.aliases.front();
  spec.aliases.erase(spec.aliases.begin());
  validate(spec);

  tensor.slice = {numbers(given.slice_offset, Shape(spec.shape.size())),
                  numbers(given.slice_shape, spec.shape)};
  tensor.strides = numbers(given.strides, row_major_strides(tensor.slice.shape));
  tensor.memory = to_buffer({given.data, count_of(tensor.slice.shape), given.dtype, given.device,
                             given.stream, given.device_index});
  if (!is_synchronised(spec.kind)) spec.stored_as = tensor.memory.type;
  return tensor;
}

// `enqueue` takes the collectives and a Timing, and returns a Completion.
farsync_status collective(farsync_agent* agent, farsync_work** work, const auto& enqueue) {
  return guarded([&] {
    const Timing timing = work != nullptr ? Timing::background : Timing::blocking;
    const Completion completion = enqueue(live(agent).collectives(), timing);
    if (work != nullptr) {
      *work = new farsync_work{agent, completion};
    } else {
      agent->together([&] { completion.wait(); });
    }
  });
}

}  // namespace
}  // namespace farsync

using namespace farsync;

const char* farsync_last_error() { return last_error.c_str(); }
const char* farsync_version() { return FARSYNC_VERSION; }

farsync_status farsync_open(const farsync_options* options, farsync_agent** agent) {
  return guarded([&] {
    required(agent, "agent") = nullptr;
    *agent = new farsync_agent(to_options(options ? read_struct(options) : farsync_options{}));
  });
}

farsync_status farsync_fail(farsync_agent* agent, const char* reason) {
  return guarded([&] { live(agent).fail({Error::Cause::failed, &required(reason, "reason")}); });
}

void farsync_close(farsync_agent* agent) {
  if (agent != nullptr && !agent->forked()) delete agent;
}

farsync_status farsync_get_place(const farsync_agent* agent, farsync_place* place) {
  return guarded([&] {
    const RankAgent::Options& options = required(agent, "agent").options();
    write_struct(place, {0, options.region.c_str(), agent->welcome().region_index,
                         agent->welcome().region_count, options.rank, options.ranks});
  });
}

farsync_status farsync_seed(const farsync_agent* agent, uint64_t base, int data_rank,
                            uint64_t* seed) {
  return guarded([&] { required(seed, "seed") = required(agent, "agent").seed(base, data_rank); });
}

farsync_status farsync_data_shard(const farsync_agent* agent, int data_rank, int data_ranks,
                                  int64_t* index, int64_t* count) {
  return guarded([&] {
    std::tie(required(index, "index"), required(count, "count")) =
        required(agent, "agent").data_shard(data_rank, data_ranks);
  });
}

farsync_status farsync_add_tensor(farsync_agent* agent, const farsync_tensor* tensor) {
  return guarded([&] { live(agent).add(to_tensor(read_struct(tensor))); });
}

farsync_status farsync_set_hooks(farsync_agent* agent, const farsync_hooks* hooks) {
  return guarded([&] { live(agent).set_hooks(to_hooks(read_struct(hooks))); });
}

void farsync_drain(farsync_agent* agent) {
  if (agent != nullptr) agent->drain();
}

farsync_status farsync_join(farsync_agent* agent, int64_t total_steps) {
  return guarded([&] { live(agent).join(Step{total_steps}); });
}

farsync_status farsync_move_tensor(farsync_agent* agent, const farsync_tensor* tensor) {
  return guarded([&] { live(agent).move(to_tensor(read_struct(tensor))); });
}

farsync_status farsync_set_stream(farsync_agent* agent, void* stream) {
  return guarded([&] { live(agent).set_stream(stream); });
}

int farsync_is_due(const farsync_agent* agent) { return agent != nullptr && agent->is_due(); }

farsync_status farsync_advance(farsync_agent* agent, int64_t samples) {
  return guarded([&] {
    live(agent).advance(samples == FARSYNC_SAMPLES_UNKNOWN ? std::nullopt : std::optional(samples));
  });
}

int64_t farsync_step(const farsync_agent* agent) {
  return agent != nullptr ? agent->step().number : 0;
}

farsync_status farsync_report(farsync_agent* agent, const char* name, double value) {
  return guarded([&] { live(agent).report(&required(name, "name"), value); });
}

farsync_status farsync_enter_anchor(farsync_agent* agent) {
  return guarded([&] { live(agent).enter_anchor(); });
}

farsync_status farsync_leave_anchor(farsync_agent* agent) {
  return guarded([&] { live(agent).leave_anchor(); });
}

farsync_status farsync_finish(farsync_agent* agent) {
  return guarded([&] { live(agent).finish(); });
}

farsync_status farsync_get_stats(const farsync_agent* agent, farsync_stats* stats) {
  return guarded([&] {
    const Session::Figures figures = live(const_cast<farsync_agent*>(agent)).figures();
    write_struct(stats, {0, figures.round.number, figures.digest, figures.traffic.up,
                         figures.traffic.down, figures.round_trip.count(), agent->waited().count(),
                         utilization(agent->waited(), agent->elapsed())});
  });
}

farsync_status farsync_all_reduce(farsync_agent* agent, farsync_buffer values,
                                  farsync_reduction reduction, farsync_work** work) {
  return collective(agent, work, [&](Collectives& region, Timing timing) {
    return region.all_reduce(to_buffer(values), to_reduction(reduction), timing);
  });
}

farsync_status farsync_reduce_scatter(farsync_agent* agent, farsync_buffer values,
                                      farsync_buffer share, farsync_reduction reduction,
                                      farsync_work** work) {
  return collective(agent, work, [&](Collectives& region, Timing timing) {
    return region.reduce_scatter(to_buffer(values), to_buffer(share), to_reduction(reduction),
                                 timing);
  });
}

farsync_status farsync_all_gather(farsync_agent* agent, farsync_buffer share, farsync_buffer values,
                                  farsync_work** work) {
  return collective(agent, work, [&](Collectives& region, Timing timing) {
    return region.all_gather(to_buffer(share), to_buffer(values), timing);
  });
}

farsync_status farsync_all_to_all(farsync_agent* agent, const farsync_buffer* sends,
                                  const farsync_buffer* receives, farsync_work** work) {
  return collective(agent, work, [&](Collectives& region, Timing timing) {
    std::vector<Parcel> out, in;
    for (int peer = 0; peer < agent->options().ranks; ++peer) {
      out.push_back({peer, to_buffer((&required(sends, "sends"))[peer])});
      in.push_back({peer, to_buffer((&required(receives, "receives"))[peer])});
    }
    return region.all_to_all(std::move(out), std::move(in), timing);
  });
}

farsync_status farsync_broadcast(farsync_agent* agent, farsync_buffer values, int root,
                                 farsync_work** work) {
  return collective(agent, work, [&](Collectives& region, Timing timing) {
    return region.broadcast(to_buffer(values), root, timing);
  });
}

farsync_status farsync_wait(farsync_work* work) {
  return guarded([&] {
    const std::unique_ptr<farsync_work> owned(&required(work, "work"));
    live(work->agent).together([&] { work->completion.wait(); });
  });
}
