"""How a dataset is split among regions."""

import pickle

import pytest
from recorder import Stream

import farsync
from farsync._shares import IndexedShare, Share, StreamShare


def shares(length, count):
    return [list(IndexedShare(range(length), Share(index, count))) for index in range(count)]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_shares_cover_the_data_once_and_evenly(count):
    for length in range(count, 5 * count):
        parts = shares(length, count)
        assert sorted(number for part in parts for number in part) == list(range(length))
        assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_regions_with_different_versions_agree_on_the_shares():
    assert shares(12, 3) == [[0, 4, 7, 11], [1, 5, 8, 9], [2, 3, 6, 10]]


@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_labels_that_repeat_in_order_reach_every_region_alike(period):
    for part in shares(8000 * period, period):
        assert sum(number % period == 0 for number in part) == pytest.approx(8000 / period, rel=0.1)


def test_a_stream_has_the_same_shares_and_equally_many_for_each_rank():
    for length in range(3, 20):
        for index, part in enumerate(shares(length, 3)):
            for rank in range(2):
                stream = StreamShare(Stream(length), Share(index, 3), rank, 2)
                stream = pickle.loads(pickle.dumps(stream))  # As a spawned worker gets it.
                numbers = [each["numbers"].item() for each in stream]
                assert numbers == part[rank::2][: len(part) // 2]


def test_a_region_with_no_data_is_refused():
    with pytest.raises(farsync.Error, match="length 2 cannot be split among 3 regions"):
        shares(2, 3)
