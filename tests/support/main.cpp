#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);  // Property tests repeat, unless asked not to.
  setenv("UCX_NET_DEVICES", "lo", /*overwrite=*/1);
  return doctest::Context(argc, argv).run();
}
