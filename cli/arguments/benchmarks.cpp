// The arguments of `bench`.
#include "cli/bench_sync_commands.h"
#include "cli/faults_command.h"
#include "cli/parser.h"

namespace farsync::cli {

void add_benchmarks(Parser& parser) {
  auto& values = parser.keep<std::optional<std::string>>();
  auto& instruction_set = parser.keep<std::optional<std::string>>();
  auto& arguments = parser.keep<BenchArguments>();
  auto& seeded = parser.keep<FaultsArguments>();
  CLI::App& bench =
      *parser.root().add_subcommand("bench", "Measure a hot path beside its physical limit");
  bench.require_subcommand(1);
  CLI::App& codec =
      parser.add(bench, "codec", "Each pass of each codec, on one thread",
                 [&](Console& console) { bench_codec(console, values, instruction_set); });
  codec.add_option("--values", values, "How many values; by default 2^26");
  codec.add_option("--instruction-set", instruction_set, "Such as AVX2; by default the best");
  parser
      .add(bench, "gpu", "The int4 offer and adopt kernels, beside a copy on the same GPU",
           [&](Console& console) { bench_gpu(console, values); })
      .add_option("--values", values, "How many values; by default 1B");

  CLI::App& collectives =
      parser.add(bench, "collectives", "The all-reduce on 2 ranks of this machine",
                 [&](Console& console) { bench_collectives(console, arguments); });
  collectives.add_option("--largest", arguments.largest, "The last size")->capture_default_str();

  CLI::App& wan =
      parser.add(bench, "wan", "A blocking sync over real TCP, beside bare TCP; needs root",
                 [&](Console& console) { bench_wan(console, arguments); });
  wan.add_option("--values", arguments.values, "How many values; by default 2^26");
  wan.add_option("--idle", arguments.idle, "A pause before each timed round, such as 5s");
  wan.add_flag("--tls", arguments.tls, "Measure it with mutual TLS too");
  add_overrides(wan, arguments.overrides);

  for (CLI::App* each : {&collectives, &wan}) {
    each->add_option("--rounds", arguments.rounds, "How many times to take the median of")
        ->transform(whole_number(1, 1000))
        ->capture_default_str();
    each->add_option("--peer", arguments.peers, "A command that measures another library")
        ->allow_extra_args(false);
  }

  CLI::App& scale =
      parser.add(bench, "scale", "Time and memory with a large model, and with many ranks",
                 [&](Console& console) { bench_scale(console, arguments); });
  scale
      .add_option("--parameters", arguments.parameters, "Measured after a tenth of it; 0 for none")
      ->capture_default_str();
  scale.add_option("--ranks", arguments.ranks, "Light ranks, in 8 regions; 0 for none")
      ->transform(whole_number(0, kMaxRegionRanks))
      ->capture_default_str();
  CLI::App& faults = parser.add(bench, "faults", "Seeded runs under faults, held to the promises",
                                [&](Console& console) { bench_faults(console, seeded); });
  CLI::Option* seeds = faults.add_option("--seeds", seeded.seeds, "How many; by default 100000")
                           ->transform(whole_number(1, 1'000'000'000));
  CLI::Option* first = faults.add_option("--first", seeded.first, "The first of them")
                           ->transform(whole_number(0, INT64_MAX));
  faults.add_option("--replay", seeded.replay, "Run this seed alone, and print all that happens")
      ->transform(whole_number(0, UINT64_MAX))
      ->excludes(seeds, first);
}

}  // namespace farsync::cli
