"""A region's share of a dataset, for the trainers that build their own loaders.

Of every `region_count` consecutive samples, each region takes one. Which one changes from block to
block, so that a pattern in the data, such as alternating labels, does not become a difference
between regions. A share depends on nothing but the region's number and the number of regions.
"""

import itertools
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import Any, cast

from torch.utils.data import Dataset, DistributedSampler, IterableDataset

from farsync import Error

OWN_SHARDING = (
    "give each region its own data, for instance by farsync.place().data_shard(), and attach with "
    "shard_data=False"
)


@dataclass(frozen=True)
class Share:
    """Region `index` of `count`."""

    index: int
    count: int

    def position(self, n: int) -> int:
        """Where the share's sample `n` is in the whole."""
        # The finaliser of SplitMix64: a library's generator could differ between regions' versions.
        turn = (n ^ n >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        turn = (turn ^ turn >> 27) * 0x94D049BB133111EB % 2**64
        return n * self.count + (self.index + (turn ^ turn >> 31)) % self.count

    def length(self, whole: int) -> int:
        blocks = whole // self.count
        return blocks + (self.position(blocks) < whole)


class IndexedShare(Dataset[Any]):
    """The share of a map-style dataset."""

    def __init__(self, whole: Any, share: Share) -> None:
        if len(whole) < share.count:
            raise Error(
                f"a training set of length {len(whole)} cannot be split among {share.count} "
                f"regions: use more data or fewer regions"
            )
        self._whole = whole
        self._share = share

    def __len__(self) -> int:
        return self._share.length(len(self._whole))

    def __getitem__(self, n: int) -> Any:
        return self._whole[self._share.position(n)]

    def __getitems__(self, numbers: list[int]) -> Any:
        if fetch_batch := getattr(self._whole, "__getitems__", None):
            return fetch_batch([self._share.position(n) for n in numbers])
        return [self[n] for n in numbers]

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._whole, "set_epoch"):
            self._whole.set_epoch(epoch)


class ShareSampler(DistributedSampler[int]):
    """One rank's part of the share, as indices into the whole dataset."""

    skip = 0
    """How many of them the next pass leaves out at its start."""

    def __init__(self, whole: Sized, share: Share, **options: Any) -> None:
        self._positions = IndexedShare(range(len(whole)), share)
        super().__init__(self._positions, **options)

    def __iter__(self) -> Iterator[int]:
        skip, self.skip = self.skip, 0
        yield from (self._positions[n] for n in itertools.islice(super().__iter__(), skip, None))


class StreamShare(IterableDataset[Any]):
    """One rank's part of the share of an iterable dataset, which it reads in full.

    All ranks get equally many samples, or one would wait for the others' gradients for ever.
    Attributes are the whole stream's, because a `worker_init_fn` sets them to split its work.
    """

    _whole: IterableDataset[Any]
    _share: Share
    _rank: int
    _ranks: int

    def __init__(
        self, whole: IterableDataset[Any], share: Share, rank: int = 0, ranks: int = 1
    ) -> None:
        vars(self).update(_whole=whole, _share=share, _rank=rank, _ranks=ranks)

    def __iter__(self) -> Iterator[Any]:
        taken, wanted = 0, self._share.position(0)
        for position, sample in enumerate(self._whole):
            if position != wanted:
                continue
            if taken % self._ranks == self._rank:
                mine = sample
            taken += 1
            wanted = self._share.position(taken)
            if taken % self._ranks == 0:
                yield mine

    def __len__(self) -> int:
        """Raises TypeError if the stream has no length, which is how trainers find that out."""
        return self._share.length(len(cast(Sized, self._whole))) // self._ranks

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_whole":  # Unpickling asks before __init__ has run.
            raise AttributeError(name)
        return getattr(self._whole, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._whole, name, value)
