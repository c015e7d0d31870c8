from .cutting import cut_regions as cut_regions
from .dataset import Dataset as Dataset
from .directories import image_files as image_files
from .files import read_image as read_image
from .files import write_image as write_image
from .film_sets import read_detection_dataset as read_detection_dataset
from .films import FilmSet as FilmSet
from .region_sets import read_dataset as read_dataset
