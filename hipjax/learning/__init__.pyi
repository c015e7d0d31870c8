from .em import fit as fit
from .estimator import HIPDensity as HIPDensity
from .finetuning import FinetuneReport as FinetuneReport
from .finetuning import finetune_model as finetune_model
from .parameters import get_parameters as get_parameters
from .parameters import replace_parameters as replace_parameters
from .selection import mdl_cost as mdl_cost
from .selection import select as select
