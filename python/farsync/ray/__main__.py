import sys

from farsync.ray import _coordinator, _drain, _errand, _jobs


def main() -> str | None:
    """Returns what failed."""
    match job := _jobs.parse(sys.argv[1:]):
        case _jobs.RegionJob():
            from farsync.ray import _region

            return _region.run(job)
        case _jobs.CoordinatorJob():
            return _coordinator.run(job)
        case _jobs.Errand():
            _errand.run(job)
        case _jobs.Drain():
            print(f"processes that have left: {_drain.drain(job.address)}")
    return None


if __name__ == "__main__":
    try:
        failure = main()
    except OSError as error:
        failure = str(error)
    sys.exit(failure and f"farsync: error: {failure}")
