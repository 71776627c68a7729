#include "launch/ray/errand.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/random_id.h"
#include "core/words.h"

namespace farsync::ray {
namespace {

using Json = nlohmann::ordered_json;

constexpr Seconds kPatience{300}, kPatienceWithExports{3600};

std::optional<std::string> answer_in(std::string_view log) {
  constexpr std::string_view kMark = "farsync-answer: ";
  const std::size_t start = log.find(kMark), end = log.find('\n', start);
  if (end == log.npos) return std::nullopt;
  return std::string(log.substr(start + kMark.size(), end - start - kMark.size()));
}

}  // namespace

Errand::Errand(JobsApi api, const ErrandJob& job)
    : api_(std::move(api)), id_(fmt::format("farsync-{}-{:016x}", job.task, random_id())) {
  api_.submit({{"submission_id", id_}, {"entrypoint", entrypoint(job)}});
  try {
    read_answer(job.task == "export" ? kPatienceWithExports : kPatience);
  } catch (...) {
    withdraw();
    throw;
  }
}

Errand::~Errand() {
  if (!file_.empty()) withdraw();
}

void Errand::read_answer(Seconds patience) try {
  const Json answer =
      Json::parse(api_.await(id_, "`python -m farsync.ray` on the head node", patience, answer_in));
  answer.at("status").get_to(status_);
  answer.at("out").get_to(output_);
  answer.at("err").get_to(error_);
  file_ = answer.value("file", "");
  bytes_ = answer.value("bytes", bytes_);
} catch (const Json::exception& error) {
  fail("the answer of the job {} at {} is damaged: {}", id_, api_.url().text(), error.what());
}

void Errand::withdraw() const noexcept try { api_.stop(id_); } catch (const std::exception&) {
  return;  // It ends by itself.
}

const std::string& Errand::output() const {
  if (succeeded()) return output_;
  const std::size_t prefix = error_.rfind(kErrorPrefix);
  const std::string_view cause =
      std::string_view(error_).substr(prefix == error_.npos ? 0 : prefix + kErrorPrefix.size());
  const bool refused = status_ == static_cast<int>(Error::Cause::bad_input);
  throw Error(refused ? Error::Cause::bad_input : Error::Cause::failed,
              fmt::format("on the head node of {}: {}", api_.url().text(), trim(cause)));
}

void Errand::fetch(const std::filesystem::path& destination) const {
  const std::filesystem::path partial = fmt::format("{}.{}", destination.string(), id_);
  const std::shared_ptr<void> tidy(nullptr, [&](void*) {
    std::error_code ignored;
    std::filesystem::remove(partial, ignored);
  });
  std::ofstream file(partial, std::ios::binary);
  const auto check = [&] {
    if (!file) fail("cannot write {}: {}", destination.string(), errno_text());
  };
  check();
  api_.download(api_.find(id_).value_or(JobState{}).node_id, file_, [&](std::string_view bytes) {
    file << bytes;
    check();
  });
  file.close();
  check();
  if (file_size(partial) != bytes_) {
    fail("only {} of {} bytes came from {}", file_size(partial), bytes_, api_.url().text());
  }
  rename(partial, destination);
}

}  // namespace farsync::ray
