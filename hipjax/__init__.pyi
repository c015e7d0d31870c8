from .classification import *  # noqa: F403
from .codec import *  # noqa: F403
from .data import *  # noqa: F403
from .data import phantoms as phantoms
from .detection import *  # noqa: F403
from .evaluation import *  # noqa: F403
from .evaluation import plots as plots
from .learning import *  # noqa: F403
from .loading import load as load
from .loading import pretrained as pretrained
from .model import *  # noqa: F403
from .model import presets
from .restoration import *  # noqa: F403
from .wavelets import *  # noqa: F403

graphs = presets
__version__: str
