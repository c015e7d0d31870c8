from .detector import LesionDetector as LesionDetector
from .froc import FrocCurve as FrocCurve
from .froc import compute_froc as compute_froc
from .marks import detect as detect
from .mias import mias_truth as mias_truth
from .mias import read_mias as read_mias
