import subprocess
import sys
from pathlib import Path

import pytest

from hipjax._utils.paths import get_cache_directory


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit rois -o rois/labels.csv", "--overwrite"),
        ("fit rois -o rois/labels.csv --overwrite", "is also an input"),
        ("fit rois/mass -o rois/mass/0.png --overwrite", "is also an input"),
        ("fit rois -o models/", "names a directory"),
        ("fit rois -o rois/labels.csv/x.hip", "not a writable directory"),
        ("fit rois/mass -o x.hip --checkpoint x.hip", "give each its own file"),
        ("fit rois/mass -o x.hip --validation rois", "--validation has an identical image"),
        ("fit rois -o x.hip --restarts 2", "--restarts does not apply to a classifier"),
        ("fit rois -o x.hip --select --minibatch 2", "--minibatch does not apply to --select"),
        ("fit rois -o x.hip --model nope", "not one of the graphs"),
        ("fit rois -o x.hip --model nope.py", "cannot run nope.py"),
        ("score rois/labels.csv rois", "not a hipjax file"),
        ("sample x.hip -o samples --size 100000 100000", "over the limit"),
        ("compare nowhere", "nowhere"),
        ("compare rois -o rois/labels.csv --overwrite", "must be a directory"),
        ("compare rois --splits 99999999", "from 1 to 1000"),
    ],
)
def test_errors_are_one_line(hipjax, line, message):
    error = hipjax(line)[1]
    assert message in error
    assert "\n" not in error


def test_help_imports_no_heavy_library():
    program = (
        "import sys, hipjax.cli.app as cli\n"
        "cli.app(['compare', '--help'], standalone_mode=False)\n"
        "print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1] == "set()"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the XDG directory")
def test_the_compilation_cache_is_private_or_unused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_cache_directory().stat().st_mode & 0o777 == 0o700
    get_cache_directory().chmod(0o777)
    assert get_cache_directory() is None


def test_scoring_with_a_saved_classifier_does_not_import_scikit_learn():
    program = (
        "import sys, hipjax.cli.score_tables, hipjax.loading\n"
        "list(map(hipjax.loading.load_predictor, sys.argv[1:]))\n"
        "sys.exit('sklearn' in sys.modules)"
    )
    paths = [Path(__file__).parents[1] / f"golden/{kind}-v1.hip" for kind in ("ratio", "specks", "hybrid")]
    assert subprocess.run([sys.executable, "-c", program, *paths]).returncode == 0
