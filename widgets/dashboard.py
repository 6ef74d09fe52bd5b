"""The whole application: its tabs, its lessons, and restoring it after a reload."""

from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import panel as pn
import param

from hmead.catalogue import Catalogue
from hmead.errors import HmeadError
from hmead.fitting.run import Run
from hmead.results.fit import Fit

from .common.components import (
    STRETCH,
    ReentrancyGuard,
    TabSwitcher,
    create_button,
    create_flex_column,
    create_flex_row,
    create_html,
)
from .common.session_tasks import is_served
from .common.style import BASE_STYLES, SKY, TEXT_COLOUR, make_tabs_css
from .crossmatch.tab import CrossmatchTab
from .lessons.definitions import LESSONS, SAMPLER_COMPARISON
from .lessons.sampler_comparison import SamplerComparison
from .lessons.sightline_runs import start_lesson_runs
from .map.tab import MapTab
from .server.browser_link import PAGE_ID_KEY, BrowserLink, get_request_query
from .server.limits import ComputeLimits, is_remote_visitor
from .server.session_store import SessionStore
from .sightline.tab import SightlineTab
from .single.tab import SingleStarTab

TITLE = "hmead: dust against distance"
_SIGHTLINE = "Sightline"
_NO_LESSON = "Lessons…"
_LOGO = """
<style>@media (max-width: 899px) { span { display: none; } }</style>
<div style="display:flex;align-items:center;gap:9px;color:white;white-space:nowrap">
<svg width="28" height="24" aria-hidden="true"><path d="M1 22h7v-5h6v-9h6v-5h7" fill="none"
 stroke="#56B4E9" stroke-width="3" stroke-linejoin="round"/></svg>
<b style="font-size:21px">hmead</b>
<span style="color:#B9C6D2;padding-top:3px">dust against distance</span></div>
"""
_NAVIGATION_CSS = make_tabs_css("#C9D3DC", "white", SKY, "14px 11px")
_NAVIGATION_COLUMN_CSS = "@media (max-width: 639px) { :host { order: 1; } }"
_MISSING_STARS = (
    "This link's stars were loaded in another browser, or in a session that has expired. "
    "Its settings have been applied to the sample."
)


@dataclass(frozen=True)
class DashboardState:
    """Everything that a reload restores. It refers to no widget."""

    active_tab: str
    tab_states: dict[str, dict[str, Any]]
    lesson_name: str = ""
    is_lesson_complete: bool = False
    state_before_lesson: dict[str, Any] | None = None  # of the lesson's tab

    @property
    def runs(self) -> list[Run]:
        """The runs in progress, including one that was started before a lesson."""
        states = self.tab_states[_SIGHTLINE], self.state_before_lesson or {}
        active_runs = (state.get("store", {}).get("active_run") for state in states)
        return [active.run for active in active_runs if active]


SESSION_STORE = SessionStore[DashboardState]()


class Dashboard(pn.viewable.Viewer):
    """The dashboard, with every tab.

    Parameters
    ----------
    stars : Catalogue or Fit, optional
        What to open, in place of the precomputed fit of the first sample.
    data_folder : path, optional
        A directory whose catalogues, fits and maps are listed. Visitors can reach no other.
    is_shared : bool
        Limit what each visitor may compute. Visitors on other machines are always limited.

    Examples
    --------
    >>> dashboard = Dashboard(hmead.load_sample("simulated_l135"))  # doctest: +SKIP
    >>> dashboard.fit  # after pressing Run  # doctest: +SKIP
    """

    lesson_name = param.String(doc="The lesson in progress")

    def __init__(
        self,
        stars: Catalogue | Fit | None = None,
        data_folder: str | PathLike[str] | None = None,
        *,
        is_shared: bool = False,
        **params: Any,
    ) -> None:
        super().__init__(**params)
        self.sightline = SightlineTab(stars, data_folder)
        self._store, self._navigating = self.sightline.store, ReentrancyGuard()
        self._state_before_lesson: dict[str, Any] | None = None
        self._is_lesson_complete = False
        self._pending_states: dict[str, dict[str, Any]] = {}  # of tabs not yet created
        self.sampler_comparison: SamplerComparison | None = None
        factories: dict[str, Any] = {
            _SIGHTLINE: lambda: self.sightline,
            "Single star": SingleStarTab,
            "Map": partial(MapTab, data_folder, self._open_from_map),
            "Cross-match": CrossmatchTab,
        }
        self.tabs = TabSwitcher(
            {label: partial(self._create_tab, label, make) for label, make in factories.items()},
            _NAVIGATION_CSS,
        )
        self._lesson_page = pn.Column(**STRETCH)
        self._store.tasks.root = self._layout = pn.Column(
            self._create_header(),
            self._create_banner(),
            self._lesson_page,
            self.tabs.body,
            styles=BASE_STYLES | {"min-width": "0"},
            **STRETCH,
        )
        guard = self._store.tasks.guard_callback
        self.tabs.buttons.param.watch(guard(self._leave_lesson), "value")
        self._store.param.watch(self._leave_lesson, "new_field_requested")
        if is_served():
            self._connect_browser(is_shared)

    def __panel__(self) -> pn.Column:
        return self._layout

    @property
    def fit(self) -> Fit | None:
        """The finished fit in the Sightline tab, or None if there is none or it is a preview."""
        return self.sightline.fit

    def get_state(self) -> DashboardState:
        """Return what `restore_state` needs."""
        tab_states = {label: tab.get_state() for label, tab in list(self.tabs.pages.items())}
        return DashboardState(
            active_tab=self.tabs.buttons.value,
            tab_states=self._pending_states | tab_states,
            lesson_name=self.lesson_name,
            is_lesson_complete=self._is_lesson_complete,
            state_before_lesson=self._state_before_lesson,
        )

    def restore_state(self, state: DashboardState) -> None:
        """Continue from the state of another page. An unfinished lesson starts again."""
        with self._navigating:
            self._pending_states = dict(state.tab_states)
            self.sightline.restore_state(self._pending_states.pop(_SIGHTLINE))
            self.tabs.show_page(state.active_tab)
        self._state_before_lesson, self.lesson_name = state.state_before_lesson, state.lesson_name
        self._is_lesson_complete = state.is_lesson_complete
        if state.lesson_name and not state.is_lesson_complete:
            self.start_lesson(state.lesson_name)

    def start_lesson(self, name: str) -> None:
        """Start one of `LESSONS`. Ending it restores its tab."""
        if name not in LESSONS:
            raise HmeadError(f"name must be one of: {'; '.join(LESSONS)}. Got {name!r}.")
        self.end_lesson()
        lesson, self.lesson_name = LESSONS[name], name
        self._is_lesson_complete = bool(lesson.preset)
        with self._navigating:
            if lesson.tab == SAMPLER_COMPARISON and lesson.scene:
                self.sampler_comparison = self.sampler_comparison or SamplerComparison()
                self._lesson_page.objects, self.tabs.body.visible = [self.sampler_comparison], False
                self.sampler_comparison.start_runs(lesson.scene, self._store.quantity)
                return
            tab = self.tabs.show_page(lesson.tab)
            self._state_before_lesson = tab.get_state()
            if lesson.preset:
                tab.apply_preset(lesson.preset)
            else:
                tab.runner.detach_run()  # the visitor's run continues in the saved state
                start_lesson_runs(tab, lesson, partial(setattr, self, "_is_lesson_complete", True))

    def end_lesson(self) -> None:
        """Return the lesson's tab to its earlier state. The lesson's runs stay in the history."""
        if not self.lesson_name:
            return
        lesson, state = LESSONS[self.lesson_name], self._state_before_lesson
        self.lesson_name, self._state_before_lesson = "", None
        self._store.tasks.cancel_task("lesson")
        if self.sampler_comparison:
            self.sampler_comparison.cancel_runs()
        self._lesson_page.objects, self.tabs.body.visible = [], True
        if state is None:
            return
        if lesson.tab == _SIGHTLINE:
            current = {name: getattr(self._store, name) for name in ("history", "quantity")}
            state = state | {"store": state["store"] | current}
        with self._navigating:
            self.tabs.pages[lesson.tab].restore_state(state)

    def _leave_lesson(self, *_: object) -> None:
        if not self._navigating:
            self.end_lesson()

    def _create_tab(self, label: str, factory: Any) -> Any:
        tab = factory()
        if label in self._pending_states:
            tab.restore_state(self._pending_states.pop(label))
        if "quantity" in tab.param:
            tab.quantity = self._store.quantity
            self._store.param.watch(lambda event: tab.param.update(quantity=event.new), "quantity")
            tab.param.watch(lambda event: self._store.param.update(quantity=event.new), "quantity")
        return tab

    def _open_from_map(self, stars: Catalogue | Fit) -> None:
        self.sightline.open(stars)
        self.tabs.show_page(_SIGHTLINE)

    def _connect_browser(self, is_shared: bool) -> None:
        """Restore this browser's earlier page if the URL names one, and keep the URL current."""
        self._link, query = BrowserLink(), get_request_query()
        self._layout.append(self._link)
        visitor_id, page_id = self._link.visitor_id, query.pop(PAGE_ID_KEY, "")
        if is_shared or is_remote_visitor():
            self._store.limits = ComputeLimits(visitor_id)
        guard = self._store.tasks.guard_callback
        if previous := SESSION_STORE.find_page(visitor_id, page_id):
            guard(self.restore_state, previous.get_state())()
        if query and not (previous and query in previous.queries):
            guard(self.sightline.apply_query, query)()
        if page_id and not previous and not query.keys() & {"sample", "scene", "file"}:
            self._store.report_error(_MISSING_STARS)
        self._entry = entry = SESSION_STORE.register_page(visitor_id, self.get_state)
        self.sightline.cancels_run_on_exit = False
        pn.state.on_session_destroyed(lambda _: SESSION_STORE.release_page(entry))
        self._store.param.watch(self._update_url, ["source", "settings", "activity"])
        self._update_url()

    def _update_url(self, *_: object) -> None:
        if not self._store.activity:  # a link that is still loading stays in the address bar
            self._entry.queries.append(query := self.sightline.get_query())
            self._link.set_query(query | {PAGE_ID_KEY: self._entry.page_id})

    def _create_header(self) -> pn.Row:
        selector = pn.widgets.Select(
            options=[_NO_LESSON, *LESSONS],
            width=120,
            margin=(8, 0),
            css_classes=["lessons"],
            styles={"margin-left": "auto"},
        )

        def start_selected_lesson() -> None:
            if (name := selector.value) != _NO_LESSON:
                selector.value = _NO_LESSON
                self.start_lesson(name)

        selector.param.watch(self._store.tasks.guard_callback(start_selected_lesson), "value")
        logo = create_html(_LOGO, sizing_mode=None, height=28, margin=(10, 8, 10, 0))
        navigation = create_flex_column(
            self.tabs.buttons, basis=340, stylesheets=[_NAVIGATION_COLUMN_CSS]
        )
        styles = {"background": TEXT_COLOUR, "padding": "0 16px"}
        return create_flex_row(logo, navigation, selector, gap="0 8px", styles=styles)

    def _create_banner(self) -> pn.Row:
        self._lesson_text = create_html(css_classes=["lesson-text"], styles={"min-width": "0"})
        close = create_button(
            "Close",
            self._store.tasks.guard_callback(self.end_lesson),
            sizing_mode="fixed",
            width=64,
            height=32,
            margin=(4, 0, 4, 12),
        )
        styles = {"background": "#E8F3FA", "padding": "3px 16px"}
        self._banner = pn.Row(self._lesson_text, close, visible=False, styles=styles, **STRETCH)
        return self._banner

    @param.depends("lesson_name", watch=True)
    def _draw_banner(self) -> None:
        if name := self.lesson_name:
            html = f"<b>{name}.</b> {LESSONS[name].text}"
            self._lesson_text.object = f'<div style="font-size:14px">{html}</div>'
        self._banner.visible = bool(name)
