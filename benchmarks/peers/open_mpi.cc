// Times MPI_Allreduce in place, as `farsync bench collectives` times its own.
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::istringstream sizes(std::getenv("BENCH_VALUES"));
  std::ofstream results(std::string(std::getenv("BENCH_DIRECTORY")) + "/results", std::ios::app);

  for (int count = 0; sizes >> count;) {
    std::vector<float> values(count);
    const auto sum = [&] {
      MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    const int calls = std::clamp((8 << 20) / count, 1, 500);
    std::vector<double> means(std::atoi(std::getenv("BENCH_ROUNDS")));
    for (double& mean : means) {
      sum();
      const double start = MPI_Wtime();
      for (int i = 0; i < calls; ++i) sum();
      mean = (MPI_Wtime() - start) / calls;
    }
    std::ranges::sort(means);
    if (rank == 0) results << count << ' ' << means[(means.size() - 1) / 2] << " Open MPI\n";
  }
  MPI_Finalize();
}
