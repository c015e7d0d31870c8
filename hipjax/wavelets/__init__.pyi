from .basis import best_basis as best_basis
from .context import Context as Context
from .context import Patch as Patch
from .context import Undecimated as Undecimated
from .lifting import Lifting as Lifting
from .network import Network as Network
from .packet import Packet as Packet
from .transform import Transform as Transform
