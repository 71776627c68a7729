// A short job on a cluster's head node, where the coordinator's directory is. It answers with a
// line of JSON in its log (python/farsync/ray/_errand.py).
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "launch/ray/job.h"
#include "launch/ray/jobs_api.h"

namespace farsync::ray {

class Errand {
 public:
  // Returns once it has answered.
  Errand(JobsApi api, const ErrandJob& job);
  ~Errand();
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;

  bool succeeded() const { return status_ == 0; }

  // What its command printed. If that failed, this throws the command's error.
  const std::string& output() const;

  // Brings the file that it made, whole or not at all.
  void fetch(const std::filesystem::path& destination) const;

 private:
  void read_answer(Seconds patience);
  void withdraw() const noexcept;  // An export's job keeps its file until then.

  JobsApi api_;
  std::string id_;
  int status_ = 0;
  std::string output_, error_, file_;
  std::uintmax_t bytes_ = 0;
};

}  // namespace farsync::ray
