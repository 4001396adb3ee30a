from weakref import WeakSet

from detectd_runtime import decoder_turnover
from tests.serving import wait_for


class Decoder:
    def __init__(self, living):
        living.add(self)


def test_ended_decoders_are_all_freed_in_time():
    turnover, living = decoder_turnover.Turnover(), WeakSet()
    with turnover.making:
        for _ in range(5):
            turnover.retire(Decoder(living))
        assert len(living) == 5
    wait_for(lambda: not living)
    turnover.close()


def test_ended_decoders_do_not_pile_up_while_new_ones_come(monkeypatch):
    monkeypatch.setattr(decoder_turnover, "_REST_FACTOR", 1e9)
    turnover, living = decoder_turnover.Turnover(), WeakSet()
    for _ in range(50):
        with turnover.replacing():
            assert not living
        turnover.retire(Decoder(living))
    turnover.close()
    assert not living
