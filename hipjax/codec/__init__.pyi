from .files import compress_file as compress_file
from .files import decompress_file as decompress_file
from .images import compress as compress
from .images import decompress as decompress
