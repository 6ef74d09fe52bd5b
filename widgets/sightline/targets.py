"""The Targets view of the Sightline tab."""

from ..common.targets import TargetsPanel
from .store import Store
from .view import View, redraw_on


class TargetsView(View):
    """Dereddens an uploaded table with the fit on screen."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.targets = TargetsPanel(store.tasks, store.report_error)
        self.layout = self.targets.layout
        self._update_targets()

    @redraw_on("record", "quantity")
    def _update_targets(self) -> None:
        self.targets.set_extinction_model(self.store.fit, self.store.quantity)
