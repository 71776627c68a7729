// /metrics for Prometheus, and /healthz and /readyz for Kubernetes. It may face a cluster's
// network, so it tells figures and names alone.
#pragma once

#include "coordinator/monitor/http.h"
#include "coordinator/monitor/monitor.h"

namespace farsync {

class MetricsServer {
 public:
  MetricsServer(const Monitor& monitor, const Endpoint& listen);

  Endpoint endpoint() const { return server_.endpoint(); }

 private:
  HttpServer::Response answer(const HttpServer::Request& request);

  const Monitor& monitor_;
  MetricNames exported_;
  HttpServer server_;  // Last, so that its thread ends before what it uses.
};

}  // namespace farsync
