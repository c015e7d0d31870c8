"""The detectors that ship in the package. docs/model-cards.md describes their training."""

from pathlib import Path

DETECTOR_FILES = {name: Path(__file__).parent / "weights" / f"{name}.hip" for name in ("masses", "calcifications")}
