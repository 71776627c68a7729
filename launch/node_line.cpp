#include "launch/node_line.h"

#include <future>

namespace farsync {

NodeLine::NodeLine(EventLoop& main, const Client::Options& options, std::string host,
                   Handlers handlers)
    : main_(main),
      host_(std::move(host)),
      handlers_(std::move(handlers)),
      client_(loop_, options,
              {.on_message =
                   [this](const Message& message) {
                     if (std::holds_alternative<Finished>(message) ||
                         std::holds_alternative<Halt>(message)) {
                       client_.close();
                     }
                     main_.post([this, message] { handlers_.on_message(message); });
                   },
               .on_lost =
                   [this](const Error& error) {
                     main_.post([this, error] { handlers_.on_lost(error); });
                   },
               .on_waiting = handlers_.on_waiting,
               .on_dropped =
                   [this](const std::string& reason) {
                     main_.post([this, reason] { handlers_.on_dropped(reason); });
                   },
               .on_reconnected =
                   [this] {
                     send();
                     main_.post(handlers_.on_reconnected);
                   }}) {
  client_.when_connected([this] {
    connected_ = true;
    send();
  });
  loop_.run_in_background();
}

// The last report may say why the node goes.
NodeLine::~NodeLine() {
  std::promise<void> gone;
  loop_.post([&] { client_.close(std::nullopt, [&] { gone.set_value(); }); });
  gone.get_future().wait_for(Seconds{1});
  loop_.stop();
}

void NodeLine::report(const Enlist& state) {
  loop_.post([this, state] {
    state_ = state;
    if (connected_) send();
  });
}

void NodeLine::send() try {
  state_.host = host_.empty() ? client_.local_host() : host_;
  if (!state_.running) state_.port = free_port(client_.local_host());
  client_.send(state_);
} catch (const Error& error) {
  main_.post([this, error] { handlers_.on_lost(error); });
}

}  // namespace farsync
