"""The dashboard, for `panel serve app.py`. Add `--args DIRECTORY` to list your own catalogues."""

import sys

from hmead.widgets import TITLE, Dashboard

Dashboard(data_folder=sys.argv[1] if sys.argv[1:] else None).servable(title=TITLE)
