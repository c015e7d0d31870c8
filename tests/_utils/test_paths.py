import os
import stat

import numpy as np
import pytest

from hipjax._utils.container import Contents, read_container, write_container
from hipjax._utils.paths import OutputPaths, check_output_path, open_atomic, write_atomic
from tests.data.builders import get_mode, limit_file_size


@pytest.fixture(autouse=True)
def set_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def test_short_write_keeps_existing_file_and_names_it(tmp_path):
    write_atomic(path := tmp_path / "a", b"old")
    with limit_file_size(100), pytest.raises(OSError, match=f"{path}'"):
        write_atomic(path, bytes(200))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_special_file_and_directory_are_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "link").symlink_to(pipe)
    for path in (pipe, tmp_path / "link"):
        with pytest.raises(FileExistsError, match="not a regular file"):
            write_atomic(path, b"x")
        with pytest.raises(FileExistsError, match="not a regular file"):
            check_output_path(path, True)
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    with pytest.raises(IsADirectoryError):
        write_atomic(f"{tmp_path}/new/", b"x")


@pytest.mark.parametrize(
    ("source_mode", "directory_mode", "expected"),
    [(0o644, 0o755, 0o644), (0o600, 0o755, 0o600), (0o440, 0o755, 0o640), (0o644, 0o700, 0o600)],
)
def test_output_is_no_more_readable_than_source(tmp_path, source_mode, directory_mode, expected):
    write_atomic(source := tmp_path / "input/a", b"x")
    source.chmod(source_mode)
    source.parent.chmod(directory_mode)
    with open_atomic(tmp_path / "b", [source]) as temporary_path:
        assert get_mode(temporary_path) == 0o600
    assert get_mode(tmp_path / "b") == expected


def test_replacement_keeps_mode_and_symbolic_link(tmp_path):
    write_atomic(path := tmp_path / "a", b"old")
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write_atomic(link, b"new")
    assert (link.is_symlink(), path.read_bytes(), get_mode(path)) == (True, b"new", 0o600)


@pytest.mark.parametrize("make_alias", [os.symlink, os.link])
def test_aliases_of_inputs_and_earlier_outputs_are_rejected(tmp_path, make_alias):
    write_atomic(source := tmp_path / "input", b"x")
    outputs = OutputPaths([source], overwrite=True)
    write_atomic(first := outputs.claim(tmp_path / "first"), b"y")
    for path, message in ((source, "also an input"), (first, "output of another input")):
        make_alias(path, alias := path.with_suffix(".alias"))
        with pytest.raises(FileExistsError, match=message):
            outputs.claim(alias)


def test_claim_unique_numbers_colliding_names(tmp_path):
    outputs = OutputPaths()
    assert [outputs.claim_unique(tmp_path / "a.png").name for _ in range(3)] == ["a.png", "a-2.png", "a-3.png"]


def test_container_round_trip_keeps_numeric_keys_and_transposed_arrays(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    part = Contents("part", {"sizes": {2: 1, 10: 1}}, {"array": array})
    write_container(tmp_path / "a", Contents("whole", {}, {}).add_parts({"inner": part}))
    restored = read_container(tmp_path / "a").get_part("inner")
    assert restored.settings == {"sizes": {"2": 1, "10": 1}}
    np.testing.assert_array_equal(restored.arrays["array"], array)
