#include "region_agent/collectives/port.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace farsync::collectives {
namespace {

constexpr int kMaxProgressCalls = 16;
constexpr Seconds kShortestNap{10e-6};
constexpr Seconds kLongestNap{2e-3};
constexpr Seconds kLongestClosing{0.02};

std::string has_ended(int rank, const Process& process) {
  return fmt::format("rank {} (process {}) has ended", rank, process.pid);
}

}  // namespace

Port::Port(const Collectives::Options& options) : peers_(options.ranks) {
  const std::vector<std::string> addresses =
      options.meet(encode({Process::self(), worker_.address()}));
  if (addresses.size() != peers_.size()) {
    fail("{} ranks met, and the region has {}", addresses.size(), peers_.size());
  }
  for (int rank = 0; rank < options.ranks; ++rank) {
    peers_[rank] = {this, rank, decode_address(addresses[rank], rank)};
  }
  // Both ends must choose the same error mode, so both go by the addresses that they were given.
  const Process& own = peers_[options.rank].address.process;
  for (Peer& peer : peers_) {
    if (peer.rank != options.rank && own.is_neighbour_of(peer.address.process)) watch(peer);
  }
  descriptors_.push_back({worker_.descriptor(), POLLIN});
}

// UCX can cancel nothing between neighbours, and aborts if a worker is destroyed in the middle of a
// transfer. Shared memory and TCP move only during progress, so abandoning it stops them as surely.
Port::~Port() {
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE};
  for (const int rank : connected_) {
    if (peers_[rank].is_neighbour) continue;
    ucs_status_ptr_t handle = ucx_.ucp_ep_close_nbx(peers_[rank].endpoint, &force);
    if (UCS_PTR_IS_PTR(handle)) ucx_.ucp_request_free(handle);
  }
  const Time end = monotonic_now() + kLongestClosing;
  const auto is_remote = [](const Request& request) { return !request.peer->is_neighbour; };
  bool is_busy = true;
  while (is_busy && monotonic_now() < end) {
    is_busy =
        ucx_.ucp_worker_progress(worker_.get()) != 0 || std::ranges::any_of(requests_, is_remote);
  }
  if (!requests_.empty()) worker_.abandon();
}

void Port::watch(Peer& peer) {
  const Process& process = peer.address.process;
  peer.is_neighbour = true;
  peer.is_unreadable = !process.is_readable();
  peer.watch = ExitWatch(process.pid);
  if (peer.watch.descriptor() < 0) {
    if (errno != ESRCH) fail("cannot watch rank {}: {}", peer.rank, std::strerror(errno));
    lose(peer, has_ended(peer.rank, process));
  }
  neighbours_.push_back(peer.rank);
  descriptors_.push_back({peer.watch.descriptor(), POLLIN});
}

// On first use, because most pairs of a large region may never exchange anything.
bool Port::connect(Peer& peer) {
  if (peer.endpoint != nullptr || peer.is_lost) return !peer.is_lost;
  // In either mode, a handler keeps UCX from aborting when a copy from a dead process fails.
  const auto on_error = [](void* argument, ucp_ep_h, ucs_status_t status) {
    Peer& lost = *static_cast<Peer*>(argument);
    lost.port->lose(lost, status);
  };
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(peer.address.worker.data()),
      .err_mode = peer.is_neighbour ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {on_error, &peer}};
  const ucs_status_t status = ucx_.ucp_ep_create(worker_.get(), &params, &peer.endpoint);
  if (status == UCS_OK) {
    connected_.push_back(peer.rank);
  } else {
    lose(peer, fmt::format("rank {} cannot be reached ({}): if it is alive, {}", peer.rank,
                           ucx_.ucs_status_string(status), kUcxAdvice));
  }
  return !peer.is_lost;
}

void Port::lose(Peer& peer, ucs_status_t status) {
  lose(peer, fmt::format("the connection to rank {} is lost ({})", peer.rank,
                         ucx_.ucs_status_string(status)));
}

void Port::lose(Peer& peer, std::string reason) {
  if (!std::exchange(peer.is_lost, true))
    gathered_.losses.push_back({peer.rank, std::move(reason)});
}

void Port::send(int peer, const Header& header, std::span<const std::byte> bytes) {
  if (!connect(peers_[peer])) return;
  Request& request = new_request(peer);
  request.header = header;
  post(request, bytes);
}

void Port::tell(int peer, const Header& header, std::string text) {
  if (!connect(peers_[peer])) return;
  Request& request = new_request(peer);
  request.is_told = true;
  request.header = header;
  request.text = std::move(text);
  post(request, std::as_bytes(std::span(request.text)));
}

bool Port::is_busy() const {
  return std::ranges::any_of(requests_,
                             [](const Request& request) { return !request.peer->is_lost; });
}

void Port::decline_all() {
  for (void* rendezvous : std::exchange(unreceived_, {}))
    ucx_.ucp_am_data_release(worker_.get(), rendezvous);
}

void Port::post(Request& request, std::span<const std::byte> bytes) {
  ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                             UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
                             .user_data = &request};
  params.cb.send = on_complete;
  if (request.is_told) params.flags = UCP_AM_SEND_FLAG_EAGER;
  track(request, ucx_.ucp_am_send_nbx(request.peer->endpoint, kMessageId, &request.header,
                                      sizeof(Header), bytes.data(), bytes.size(), &params));
}

void Port::receive(const Arrival& arrival, std::byte* bytes) {
  const int peer = arrival.header.sender;
  if (arrival.rendezvous == nullptr) {
    std::ranges::copy(std::as_bytes(std::span(arrival.bytes)), bytes);
    gathered_.completions.push_back(peer);
    return;
  }
  if (!connect(peers_[peer])) return;
  unreceived_.erase(arrival.rendezvous);
  Request& request = new_request(peer);
  ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                             UCP_OP_ATTR_FIELD_USER_DATA |
                                             UCP_OP_ATTR_FIELD_DATATYPE,
                             .datatype = ucp_dt_make_contig(1),
                             .user_data = &request};
  params.cb.recv_am = [](void* handle, ucs_status_t status, std::size_t, void* argument) {
    on_complete(handle, status, argument);
  };
  request.room = {bytes, arrival.size};
  ucp_dt_iov_t target = request.room;
  // UCX copies from a neighbour's memory without asking whether it may. Given a list of buffers,
  // even of one, it has the neighbour send the bytes instead.
  if (request.peer->is_unreadable) {
    params.datatype = ucp_dt_make_iov();
    target = {&request.room, 1};
  }
  track(request, ucx_.ucp_am_recv_data_nbx(worker_.get(), arrival.rendezvous, target.buffer,
                                           target.length, &params));
}

Port::Request& Port::new_request(int peer) {
  requests_.push_front({&peers_[peer]});
  requests_.front().self = requests_.begin();
  return requests_.front();
}

void Port::track(Request& request, ucs_status_ptr_t handle) {
  if (!UCS_PTR_IS_PTR(handle)) complete(request, UCS_PTR_STATUS(handle));
}

void Port::complete(Request& request, ucs_status_t status) {
  if (status != UCS_OK) {
    lose(*request.peer, status);
  } else if (!request.is_told) {
    gathered_.completions.push_back(request.peer->rank);
  }
  requests_.erase(request.self);
}

void Port::on_complete(void* handle, ucs_status_t status, void* request) {
  Request& completed = *static_cast<Request*>(request);
  Port& port = *completed.peer->port;
  port.complete(completed, status);
  port.ucx_.ucp_request_free(handle);
}

ucs_status_t Port::on_message(void* port, const void* header, std::size_t header_size, void* data,
                              std::size_t size, const ucp_am_recv_param_t* details) {
  Port& self = *static_cast<Port*>(port);
  Arrival arrival{.size = size};
  if (header_size != sizeof(Header)) return UCS_OK;
  std::memcpy(&arrival.header, header, sizeof(Header));
  if (!arrival.header.is_valid(self.peers_.size())) return UCS_OK;

  const bool is_rendezvous = (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
  if (is_rendezvous) {
    arrival.rendezvous = data;
    self.unreceived_.insert(data);
  } else if (size > 0) {
    arrival.bytes.assign(static_cast<const char*>(data), size);
  }
  self.gathered_.arrivals.push_back(std::move(arrival));
  return is_rendezvous ? UCS_INPROGRESS : UCS_OK;
}

PortEvents& Port::progress() {
  int calls = 0;
  while (calls < kMaxProgressCalls && ucx_.ucp_worker_progress(worker_.get()) != 0) ++calls;
  for (const Arrival& arrival : gathered_.arrivals) {
    if (arrival.header.purpose != Purpose::farewell) connect(peers_[arrival.header.sender]);
  }

  reported_.arrivals.clear();
  reported_.completions.clear();
  reported_.losses.clear();
  reported_.arrivals.swap(gathered_.arrivals);
  reported_.completions.swap(gathered_.completions);
  if (calls < kMaxProgressCalls) reported_.losses.swap(gathered_.losses);
  reported_.idle = calls == 0 && reported_.completions.empty() && reported_.losses.empty();
  if (!reported_.idle) nap_ = {};
  return reported_;
}

void Port::sleep(Seconds timeout) {
  if (!gathered_.completions.empty() || !gathered_.losses.empty()) return;
  if (worker_.arm()) return look_for_exits(true, timeout);
  // Usually a message has just come. But the worker also stays busy for as long as a neighbour's
  // queue is full, and nothing signals the end of that.
  look_for_exits(false, std::min(timeout, nap_));
  nap_ = std::clamp(2 * nap_, kShortestNap, kLongestNap);
}

void Port::look_for_exits(bool or_worker, Seconds timeout) {
  const auto nanoseconds = static_cast<std::int64_t>(std::max(timeout.count(), 0.0) * 1e9);
  const timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  if (ppoll(descriptors_.data(), neighbours_.size() + (or_worker ? 1 : 0), &limit, nullptr) <= 0) {
    return;
  }
  for (std::size_t i = 0; i < neighbours_.size(); ++i) {
    if (descriptors_[i].revents == 0) continue;
    descriptors_[i].fd = -1;
    Peer& peer = peers_[neighbours_[i]];
    lose(peer, has_ended(peer.rank, peer.address.process));
  }
}

}  // namespace farsync::collectives
