from .denoising import denoise as denoise
from .distribution import HIPDistribution as HIPDistribution
from .estimation import Restoration as Restoration
from .inpainting import inpaint as inpaint
from .noise import estimate_sigma as estimate_sigma
from .operators import restore as restore
from .priors import sample_parameters as sample_parameters
from .upsampling import upsample as upsample
