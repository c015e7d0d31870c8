import json
from pathlib import Path

import numpy as np
import pytest

import hipjax as hj
from hipjax._utils.container import read_container, write_container
from tests.variants import GRAPHS, TINY

pytestmark = pytest.mark.xdist_group("classifier")


def test_a_density_equals_the_functions_and_is_as_private_as_its_images(hipjax):
    Path("rois/mass/0.png").chmod(0o600)
    options = "--max-iterations 3 --restarts 2 --validation rois/normal --seed 1"
    assert hipjax(f"fit rois/mass -o mass.hip --model tiny {options}")[1] == 0
    images, validation = hj.image_files("rois/mass"), hj.image_files("rois/normal")
    expected = hj.fit(TINY, images, max_iterations=3, restarts=2, validation=validation, seed=1, warn=False)[0]
    assert hj.load("mass.hip").to_contents().compute_digest() == expected.to_contents().compute_digest()
    assert Path("mass.hip").stat().st_mode & 0o077 == 0


def test_a_graph_is_read_from_python_json_and_model_files(hipjax):
    Path("graphs.py").write_text("from tests.variants import GRAPHS, TINY\nhmt = GRAPHS['hmt']")
    Path("hmt.json").write_text(json.dumps(GRAPHS["hmt"].to_settings()), encoding="utf-8-sig")
    assert "choose one as graphs.py:NAME" in hipjax("fit rois/mass -o x.hip --model graphs.py")[1]
    for index, specification in enumerate(["graphs.py:hmt", "hmt.json", "0.hip"]):
        assert hipjax(f"fit rois/mass -o {index}.hip --model {specification} --max-iterations 1")[1] == 0
        assert hj.load(f"{index}.hip").graph == GRAPHS["hmt"]
    assert "is also an input" in hipjax("fit rois/mass -o hmt.json --model hmt.json --overwrite")[1]


def test_a_model_with_a_users_part_loads_after_its_file_is_included(hipjax):
    source = "import hipjax as hj\nclass {0}(hj.Gaussian): pass\ngraph = hj.Graph(hj.Packet('haar', 1), emission={0}())"
    Path("part.py").write_text(source.format("FittedPart"))
    assert hipjax("fit rois/mass -o mine.hip --model part.py --max-iterations 1")[1] == 0
    # Rename the part in the file, as if another process had written it.
    contents = read_container("mine.hip")
    settings = json.loads(json.dumps(contents.settings).replace("FittedPart", "IncludedPart"))
    write_container("mine.hip", contents._replace(settings=settings))
    Path("part.py").write_text(source.format("IncludedPart"))
    assert "IncludedPart" in hipjax("score mine.hip rois/mass")[1]
    assert hipjax("--include part.py score mine.hip rois/mass")[1] == 0


def test_a_table_with_an_unrecognised_label_column_is_not_taken_as_unlabelled(hipjax):
    path = Path("rois/labels.csv")
    path.write_text(path.read_text().replace("label", "diagnosis"))
    assert "diagnosis" in hipjax("fit rois -o x.hip")[1]


def test_patient_directories_do_not_become_classes(hipjax):
    Path("rois/labels.csv").unlink()
    Path("rois/mass").rename("rois/patient_1")
    Path("rois/normal").rename("rois/patient_2")
    assert "one patient, not a class" in hipjax("fit rois -o x.hip")[1]
    assert hipjax("fit rois -o x.hip --density --model hmt --max-iterations 1")[1] == 0
    assert b"patient" not in Path("x.hip").read_bytes()


def test_colour_images_are_fitted_scored_and_sampled_jointly(hipjax):
    rng = np.random.default_rng(0)
    images = (rng.integers(50, 150, (3, 16, 16, 1)) + rng.integers(0, 20, (3, 16, 16, 3))).astype(np.uint8)
    for index, image in enumerate(images):
        hj.write_image(f"colour/{index}.png", image)
    hj.graphs.PRESETS["tiny"] = lambda: hj.Graph(hj.Packet("haar", depth=1))  # the fixture restores the presets
    assert hipjax("fit colour -o colour.hip --model tiny --max-iterations 1")[1] == 0
    model = hj.load("colour.hip")
    assert model.graph.channels == 3
    hj.write_image("grey/0.png", images[0, ..., :1].repeat(3, 2))
    assert hipjax("fit grey -o grey.hip --model tiny --max-iterations 1")[1] == 0
    assert hj.load("grey.hip").graph.channels == 1
    nats_per_pixel = [float(line.split(",")[2]) for line in hipjax("score colour.hip colour")[0].splitlines()[1:]]
    np.testing.assert_allclose(nats_per_pixel, hj.score(model, list(images)) / 256)
    assert hipjax("sample colour.hip -o samples --count 1 --size 16 16")[1] == 0
    assert hj.read_image("samples/synthetic-0.png", channels=3).shape == (16, 16, 3)
