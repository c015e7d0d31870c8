import sys

import pytest

import hipjax as hj
from hipjax import cli
from tests.variants import GRAPHS, TINY


@pytest.fixture
def hipjax(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds a small set in `rois/`; returns its output and its error."""
    data = hj.phantoms.dataset(8, (48, 48))
    table = data.table.assign(path=[f"{label}/{index}.png" for index, label in enumerate(data.labels)])
    for path, image in zip(table.path, data.images, strict=True):
        hj.write_image(tmp_path / "rois" / path, image)
    table.to_csv(tmp_path / "rois/labels.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(hj.graphs.PRESETS, "tiny", lambda: TINY)
    monkeypatch.setitem(hj.graphs.PRESETS, "hmt", lambda: GRAPHS["hmt"])

    def run(line):
        monkeypatch.setattr(sys, "argv", ["hipjax", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return capsys.readouterr().out, stop.value.code

    return run
