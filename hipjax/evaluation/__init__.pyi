from .comparison import compare as compare
from .results import Comparison as Comparison
