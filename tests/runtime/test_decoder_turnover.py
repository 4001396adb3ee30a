from weakref import WeakSet

from detectd_runtime import decoder_turnover
from tests.serving import wait_for


class Decoder:
    def __init__(self, living, number=0):
        self.number = number
        living.add(self)


def test_ended_decoders_are_freed_in_time_but_for_the_last():
    turnover, living = decoder_turnover.Turnover(), WeakSet()
    with turnover.making:
        for number in range(5):
            turnover.retire(Decoder(living, number))
        assert len(living) == 5
    wait_for(lambda: len(living) == 1)
    turnover.close()
    assert [each.number for each in living] == [4]


def test_ended_decoders_do_not_pile_up_while_new_ones_come(monkeypatch):
    monkeypatch.setattr(decoder_turnover, "_REST_FACTOR", 1e9)
    turnover, living = decoder_turnover.Turnover(), WeakSet()
    for _ in range(50):
        with turnover.replacing():
            assert len(living) <= 1
        turnover.retire(Decoder(living))
    turnover.close()
    assert len(living) == 1
