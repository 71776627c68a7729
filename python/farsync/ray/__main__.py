import sys

from farsync import Error
from farsync.ray import _coordinator, _drain, _errand, _jobs


def main() -> int:
    match job := _jobs.parse(sys.argv[1:]):
        case _jobs.RegionJob():
            from farsync.ray import _region

            _region.run(job)
        case _jobs.CoordinatorJob():
            return _coordinator.run(job)
        case _jobs.Errand():
            _errand.run(job)
        case _jobs.Drain():
            print(f"processes that have left: {_drain.drain(job.address)}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Error, OSError) as error:
        sys.exit(f"farsync: error: {error}")
