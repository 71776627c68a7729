#include "coordinator/monitor/http.h"

#include "wan/event_loop.h"
#include "wan/socket.h"

#include <httplib.h>

#include <asio/co_spawn.hpp>
#include <asio/read_until.hpp>
#include <asio/write.hpp>
#include <deque>

namespace farsync {
namespace {

// A request and its reply, in memory.
class Dialogue final : public httplib::Stream {
 public:
  explicit Dialogue(std::string_view request) : request_(request) {}

  ssize_t read(char* to, std::size_t size) override {
    const std::size_t count = request_.copy(to, size);
    request_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* from, std::size_t size) override {
    reply.append(from, size);
    return static_cast<ssize_t>(size);
  }

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }

  std::string reply;

 private:
  std::string_view request_;
};

class Responder : httplib::Server {
 public:
  explicit Responder(std::function<HttpServer::Response(const HttpServer::Request&)> answer) {
    set_pre_routing_handler([answer = std::move(answer)](const httplib::Request& request,
                                                         httplib::Response& response) {
      HttpServer::Response ours = request.method == "GET" || request.method == "HEAD"
                                      ? answer({request.path, request.get_header_value("Host")})
                                      : HttpServer::Response{405, "this address is read-only\n"};
      response.status = ours.status;
      response.body = std::move(ours.body);
      response.headers = {{"Allow", "GET, HEAD"},
                          {"Cache-Control", "no-store"},
                          {"Content-Security-Policy", ours.policy + "; frame-ancestors 'none'"},
                          {"Content-Type", ours.type},
                          {"Cross-Origin-Resource-Policy", "same-origin"},
                          {"X-Content-Type-Options", "nosniff"}};
      return HandlerResponse::Handled;
    });
  }

  std::string reply_to(std::string_view request) {
    Dialogue dialogue(request);
    bool closed = false;
    // Brotli would take seconds over a page, and each range is a copy of a part of it.
    process_request(dialogue, /*close_connection=*/true, closed, [](httplib::Request& parsed) {
      parsed.headers.erase("Accept-Encoding");
      parsed.ranges.clear();
    });
    return std::move(dialogue.reply);
  }
};

}  // namespace

class HttpServer::State {
 public:
  State(const Endpoint& listen, std::function<Response(const Request&)> answer)
      : responder_(std::move(answer)),
        acceptor_(listen_on(loop_.context(), listen, /*anywhere=*/true)),
        endpoint_(to_endpoint(acceptor_.local_endpoint())) {
    asio::co_spawn(loop_.context(), accept_all(acceptor_, std::bind_front(&State::admit, this)),
                   rethrow);
    loop_.run_in_background();
  }
  ~State() { loop_.stop(); }

  Endpoint endpoint() const { return endpoint_; }

 private:
  struct Connection {
    Socket socket;
    Timer deadline;

    void close() {
      std::error_code ignored;
      socket.close(ignored);
    }
  };

  // A health check speaks as soon as it has connected, so it is never the oldest.
  void admit(Socket socket) {
    std::erase_if(connections_, [](const auto& each) { return !each->socket.is_open(); });
    if (connections_.size() == kMaxConnections) {
      connections_.front()->close();
      connections_.pop_front();
    }
    const std::shared_ptr<Connection> connection(new Connection{std::move(socket), Timer(loop_)});
    connection->deadline.after(kPatience, [raw = connection.get()] { raw->close(); });
    connections_.push_back(connection);
    asio::co_spawn(
        loop_.context(), serve(connection->socket),
        [connection](const std::exception_ptr& /*the client's*/) { connection->close(); });
  }

  // Ends by an exception: at the latest, when the socket is closed.
  asio::awaitable<void> serve(Socket& socket) {
    std::string bytes;
    co_await asio::async_read_until(socket, asio::dynamic_buffer(bytes, kMaxRequestBytes),
                                    "\r\n\r\n", asio::use_awaitable);
    bytes = responder_.reply_to(bytes);
    co_await asio::async_write(socket, asio::buffer(bytes), asio::use_awaitable);

    // Closing with a request's body unread would reset the connection, and lose the reply.
    socket.shutdown(Socket::shutdown_send);
    bytes = std::string(4096, '\0');
    for (;;) co_await socket.async_read_some(asio::buffer(bytes), asio::use_awaitable);
  }

  EventLoop loop_;
  Responder responder_;
  Acceptor acceptor_;
  const Endpoint endpoint_;
  std::deque<std::shared_ptr<Connection>> connections_;  // The oldest first.
};

HttpServer::HttpServer(const Endpoint& listen, std::function<Response(const Request&)> answer)
    : state_(std::make_unique<State>(listen, std::move(answer))) {}
HttpServer::~HttpServer() = default;

Endpoint HttpServer::endpoint() const { return state_->endpoint(); }

}  // namespace farsync
