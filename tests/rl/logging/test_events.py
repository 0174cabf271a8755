import pytest
from torch.utils.tensorboard import SummaryWriter

from unilab.rl.logging.events import EventFileError, EventWriter, read_scalars


@pytest.fixture
def event_file(tmp_path):
    writer = EventWriter(tmp_path)
    writer.write({"x": 1.0}, 1)
    writer.write({"x": 2.0}, 2)
    writer.close()
    return next(tmp_path.iterdir())


def test_files_of_torchs_writer_are_read(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("Loss/value", 0.5, 3)
        writer.add_text("note", "not a scalar", 3)
    assert read_scalars(tmp_path) == {"Loss/value": {3: 0.5}}


def test_a_file_cut_anywhere_gives_its_whole_records(event_file):
    data, seen = event_file.read_bytes(), set()
    for size in range(len(data) + 1):
        event_file.write_bytes(data[:size])
        seen.add(tuple(read_scalars(event_file.parent).get("x", {}).items()))
    assert seen == {(), ((1, 1.0),), ((1, 1.0), (2, 2.0))}


def test_any_damaged_byte_is_reported(event_file):
    data = event_file.read_bytes()
    for place, byte in enumerate(data):
        event_file.write_bytes(data[:place] + bytes([byte ^ 0x40]) + data[place + 1 :])
        with pytest.raises(EventFileError, match="damaged"):
            read_scalars(event_file.parent)


def test_the_later_writer_of_a_step_wins(tmp_path):
    for value in range(8):
        writer = EventWriter(tmp_path)
        writer.write({"x": value}, 1)
        writer.close()
        assert read_scalars(tmp_path) == {"x": {1: value}}
