"""The dashboard: Panel views of hmead, which contain no inference of their own."""

from .crossmatch.tab import CrossmatchTab
from .dashboard import TITLE, Dashboard
from .lessons.definitions import LESSONS
from .map.tab import MapTab
from .sightline.tab import SightlineTab
from .single.tab import SingleStarTab

__all__ = [
    "LESSONS",
    "TITLE",
    "CrossmatchTab",
    "Dashboard",
    "MapTab",
    "SightlineTab",
    "SingleStarTab",
]
