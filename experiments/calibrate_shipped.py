"""Calibrate the novelty maps of `pretrained("mammogram")` on the training tiles of `ddsm-12bit`.

The density's own file is part of the stream format, so the calibration ships beside it.
"""

import numpy as np
from common import parse_arguments, read_images

import hipjax as hj
from hipjax._utils.container import Contents, write_container
from hipjax.model.storage import export_attachments

options = parse_arguments(__doc__)
model = hj.calibrate_novelty(hj.pretrained("mammogram"), read_images(options.data / "ddsm-12bit/train"))
arrays = {key: np.asarray(x) for key, x in export_attachments(model.novelty_calibration, None).items()}
write_container(options.output / "mammogram-novelty.hip", Contents("novelty-calibration", {}, arrays))
