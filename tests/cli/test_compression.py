import os
from pathlib import Path

import pytest

import hipjax as hj
from hipjax.cli.compression import compress
from tests.data.builders import SHALLOW, write_dicom

pytestmark = pytest.mark.xdist_group("classifier")


def test_directory_round_trip_continues_after_a_damaged_file(hipjax, tmp_path):
    (tmp_path / "rois/normal/3.png").write_text("not an image")
    assert hipjax("compress rois -o compressed")[1] == "error: 1 of 16 files failed"
    assert "15 of 15 files failed" in hipjax("decompress compressed -o rois")[1]
    assert hipjax("decompress compressed -o restored")[1] == 0
    names = [path.relative_to("restored") for path in Path("restored").glob("*/*")]
    assert len(names) == 15
    assert all((hj.read_image("rois" / name) == hj.read_image("restored" / name)).all() for name in names)


def test_trailing_slash_names_a_directory(hipjax):
    assert hipjax("compress rois/mass/0.png -o archive/")[1] == 0
    assert hipjax("decompress archive/0.png.hipz -o restored/")[1] == 0
    assert Path("restored/0.png").is_file()


def test_every_entry_is_reported(tmp_path, capsys):
    for name in ("a.png", os.fsdecode(b"m\xfcller.png"), ".hidden.png"):
        hj.write_image(tmp_path / "input" / name, SHALLOW)
    (tmp_path / "input/notes.txt").write_text("text")
    os.mkfifo(tmp_path / "input/pipe.png")
    with pytest.raises(ValueError, match="1 of 3 files failed"):
        compress([tmp_path / "missing.png", tmp_path / "input"], str(tmp_path / "output"))
    report = "".join(capsys.readouterr())
    assert all(name in report for name in ("a.png", "ller.png", ".hidden.png", "notes.txt", "pipe.png", "missing.png"))
    assert len(list((tmp_path / "output").iterdir())) == 2


def test_no_output_replaces_another_output_or_input(hipjax):
    hj.compress_file(write_dicom(Path("film.dcm")), "archive/film.dcm.hipz", max_error=2)
    hj.compress_file("rois/mass/0.png", "archive/film.dcm.png.hipz")
    hj.compress_file("film.dcm", "archive/film.dcm.hipz.hipz")
    before = Path("archive/film.dcm.hipz").read_bytes()
    assert hipjax("decompress archive --overwrite")[1] == "error: 2 of 3 files failed"
    assert Path("archive/film.dcm.hipz").read_bytes() == before
    assert hj.read_image("archive/film.dcm.png").shape == SHALLOW.shape
