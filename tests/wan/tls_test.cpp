#include "tests/support/scratch.h"
#include "tests/wan/fixture.h"
#include "wan/certificate.h"
#include "wan/credentials.h"
#include "wan/emulator.h"

namespace farsync::test {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> kRegions = {"eu", "us"};

// Those of a run, with some that have gone wrong in regions/.
struct Credentials {
  Credentials() {
    make_credentials(home, kRegions);
    make_credentials(home, std::vector<std::string>{"expired"}, -1);
    make_credentials(home / "other", kRegions);
    fs::copy(home / "other/regions/eu", home / "regions/foreign");
    fs::copy(home / "authority/ca.crt", home / "regions/foreign",
             fs::copy_options::overwrite_existing);
  }

  Security of(const std::string& holder) const {
    return {holder.empty() ? "" : (home / holder).string()};
  }
  Server::Options server(const std::string& holder = "coordinator") const {
    return {{"127.0.0.1", 0}, of(holder)};
  }

  const Scratch scratch;
  const fs::path home = scratch.path();
};

TEST_CASE("each certificate lets its holder be what it names") {
  const Credentials credentials;
  Fixture f(credentials.server());
  const std::pair<std::string, Role> cases[] = {{"regions/eu", Role::rank},
                                                {"regions/eu", Role::node},
                                                {"reader", Role::reader},
                                                {"operator", Role::reader},
                                                {"operator", Role::operator_}};
  for (const auto& [holder, role] : cases) {
    f.connect({f.server.endpoint(), role, "eu", credentials.of(holder)}).send(Enter{});
    f.run_until([&] { return !f.received.empty(); });
    CHECK(std::exchange(f.received, {})[0].first.role == role);
  }
  CHECK((f.refused.empty() && f.client_errors.empty()));
}

TEST_CASE("wrong credentials are refused, and each side hears why") {
  const Credentials credentials;
  Fixture f(credentials.server());
  const struct {
    std::string holder;
    Role role;
    std::string cause;
  } cases[] = {
      {"", Role::rank, "no certificate was shown"},
      {"", Role::reader, "no certificate was shown"},
      {"other/regions/eu", Role::rank, "another run's credentials"},
      {"regions/foreign", Role::rank, "another run's credentials"},
      {"regions/expired", Role::rank, "expired on 20"},
      {"regions/us", Role::rank, R"(is that of region "us", and it cannot act as region "eu")"},
      {"regions/us", Role::node, R"(it cannot act as region "eu")"},
      {"regions/eu", Role::reader, "reading the run takes a reader's or the operator's"},
      {"regions/eu", Role::operator_, "`stop`, `drain` and `set` take the operator's"},
      {"reader", Role::operator_,
       "is a reader's, and `stop`, `drain` and `set` take the operator's"},
      {"reader", Role::rank, "is a reader's, and it cannot act as region"},
      {"operator", Role::rank, "is the operator's, and it cannot act as region"},
      {"coordinator", Role::reader, "is the coordinator's, and reading the run takes"},
  };
  for (const auto& each : cases) {
    CAPTURE(each.holder);
    f.connect({f.server.endpoint(), each.role, "eu", credentials.of(each.holder)}).send(Enter{});
    f.run_until([&] { return !f.refused.empty() && !f.client_errors.empty(); });
    CHECK_CONTAINS(std::exchange(f.refused, {})[0], each.cause);
    CHECK_CONTAINS(std::exchange(f.client_errors, {})[0], each.cause);
  }
  CHECK(f.received.empty());
}

TEST_CASE("a region's connection cannot be used to read the run") {
  const Credentials credentials;
  Fixture f(credentials.server());
  for (const Message& request : {Message{StatusRequest{}}, Message{AnchorRequest{}}}) {
    f.connect({f.server.endpoint(), Role::rank, "eu", credentials.of("regions/eu")}).send(request);
    f.run_until([&] { return !f.client_errors.empty(); });
    CHECK_CONTAINS(std::exchange(f.client_errors, {})[0], "only a reader or the operator may ask");
  }
  CHECK(f.received.empty());
}

TEST_CASE("a peer with credentials never falls back to a coordinator without") {
  const Credentials credentials;
  Fixture f;
  f.connect({f.server.endpoint(), Role::rank, "eu", credentials.of("regions/eu")}).send(Enter{});
  f.run_until([&] { return !f.refused.empty() && !f.client_errors.empty(); });
  CHECK_CONTAINS(f.refused[0], "this coordinator was started without --credentials");
  CHECK_CONTAINS(f.client_errors[0], "it does not speak TLS");
  CHECK(f.received.empty());
}

TEST_CASE("chunks cross whole on several streams, and the handshake does not add to their number") {
  const Credentials credentials;
  Fixture f(credentials.server());
  const EmulatedLink link(f.loop, {.rtt = Seconds{0.5}}, f.server.endpoint());
  Client& client = f.connect({link.near_end(), Role::rank, "eu", credentials.of("regions/eu")});
  client.follow_link(4);
  client.send(Enter{});
  f.run_until([&] { return client.streams() >= streams_for(1e9 / 4, Seconds{0.5}); });
  CHECK(client.streams() < streams_for(1e9 / 4, Seconds{1}));

  std::vector<std::byte> bytes(300'001);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
  for (std::size_t i = 0; i < 20; ++i) {
    client.send(AnchorChunk{i, Payload::copy_of(bytes)});
    f.server.send(f.received[0].first.id, AnchorChunk{i, Payload::copy_of(bytes)});
  }
  f.run_until([&] { return f.received.size() == 21 && f.answers.size() == 20; });
  CHECK(std::ranges::equal(std::get<AnchorChunk>(f.answers.back()).payload.bytes(), bytes));
  CHECK(std::ranges::equal(std::get<AnchorChunk>(f.received.back().second).payload.bytes(), bytes));
}

TEST_CASE("last words get through TLS, and neither side lingers") {
  const Credentials credentials;
  Fixture f(credentials.server());
  Client& client = f.connect({f.server.endpoint(), Role::rank, "eu", credentials.of("regions/eu")});
  client.send(Enter{});
  f.run_until([&] { return !f.received.empty(); });
  int gone = 0, polls = 0;
  client.close(Failure{"goodbye"}, [&] { ++gone; });
  f.run_until([&] { return gone == 1 || ++polls == 1000; });  // Lingering lasts 1,500 polls.
  CHECK(gone == 1);
  CHECK(std::get<Failure>(f.received.back().second).reason == "goodbye");
}

TEST_CASE("a member whose credentials go bad waits for new ones") {
  const Credentials credentials;
  Fixture f(credentials.server());
  std::vector<std::string> notices;
  bool back = false;
  Client client(f.loop, {f.server.endpoint(), Role::rank, "eu", credentials.of("regions/eu")},
                {.on_lost = [](const Error& error) { FAIL(error.what()); },
                 .on_waiting = [&](const std::string& notice) { notices.push_back(notice); },
                 .on_dropped = [](const std::string&) {},
                 .on_reconnected = [&] { back = true; }});
  f.run_until([&] { return client.traffic().down > 0; });

  fs::remove_all(credentials.home / "regions/eu");
  make_credentials(credentials.home, kRegions, -1);
  client.reconnect("the link was cut");
  f.run_until([&] { return f.refused.size() >= 3; });
  REQUIRE(notices.size() == 1);
  CHECK_CONTAINS(notices[0], "expired on 20");
  CHECK(!back);

  make_credentials(credentials.home, kRegions);
  f.run_until([&] { return back; });
}

TEST_CASE("unusable files are named before anything listens") {
  const Credentials credentials;
  const fs::path home = credentials.home / "coordinator";
  const auto start = [&](const std::string& holder) {
    return error_of([&] { const Fixture f(credentials.server(holder)); });
  };
  CHECK_CONTAINS(start("nowhere"), "nowhere/tls.crt: No such file or directory");
  CHECK_CONTAINS(start("other"), "holds everybody's credentials");
  CHECK_CONTAINS(start("reader"),
                 "is a reader's, and a coordinator needs one for farsync://coordinator");
  CHECK_CONTAINS(start("regions/expired"), "tls.crt expired on 20");

  fs::permissions(home / "tls.key", static_cast<fs::perms>(0440));
  CHECK(start("coordinator") == "(no error)");
  fs::permissions(home / "tls.key", static_cast<fs::perms>(0644));
  CHECK_CONTAINS(start("coordinator"), "tls.key is open to other users, with mode 644");
  fs::permissions(home / "tls.key", static_cast<fs::perms>(0600));

  std::ofstream(home / "ca.crt") << "text";
  CHECK_CONTAINS(start("coordinator"), "cannot read the authority");
  std::ofstream(home / "tls.key") << read_file(credentials.home / "reader/tls.key");
  CHECK_CONTAINS(start("coordinator"), "tls.key is not the key of");
  std::ofstream(home / "tls.key") << "text";
  CHECK_CONTAINS(start("coordinator"), "tls.key holds no PEM private key");
  std::ofstream(home / "tls.crt") << "text";
  CHECK_CONTAINS(start("coordinator"), "tls.crt holds no PEM certificate");
}

TEST_CASE("making credentials again adds what is missing, under the same authority") {
  const Scratch scratch;
  const fs::path home = scratch.path() / "new";
  CHECK(make_credentials(home, kRegions).size() == 5);
  for (const char* key : {"authority/ca.key", "operator/tls.key", "regions/eu/tls.key"}) {
    CHECK(fs::status(home / key).permissions() == static_cast<fs::perms>(0600));
  }
  const std::string key = read_file(home / "regions/eu/tls.key"), longest(200, 'x');
  const std::vector<std::string> more = {"eu", longest};
  CHECK(make_credentials(home, more) == std::vector<Identity>{{Identity::Kind::region, longest}});
  CHECK(identity_of(*read_certificate(home / "regions" / longest / "tls.crt"))->region == longest);
  CHECK(read_file(home / "regions/eu/tls.key") == key);
  CHECK(read_file(home / "regions" / longest / "ca.crt") == read_file(home / "reader/ca.crt"));

  fs::remove_all(home / "authority");
  CHECK(make_credentials(home, more).empty());
  CHECK_ERROR(make_credentials(home, std::vector<std::string>{"asia"}), "authority/ca.crt");
}

TEST_CASE("a certificate of version 1 names its holder") {
  const Credentials credentials;
  golden("certificate-v1.crt", read_file(credentials.home / "regions/eu/tls.crt"));
  CHECK(identity_of(*read_certificate(FARSYNC_GOLDEN_DIR "/certificate-v1.crt")) ==
        Identity{Identity::Kind::region, "eu"});
}

}  // namespace
}  // namespace farsync::test
