from .classifier import HIPClassifier as HIPClassifier
from .hpnn import HPNNClassifier as HPNNClassifier
from .hybrid import HybridClassifier as HybridClassifier
from .rules.base import Rule as Rule
