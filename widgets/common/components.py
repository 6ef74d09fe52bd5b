"""Widgets and layouts shared by the dashboard's views."""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any

import panel as pn
import param

from .style import BUTTON_CSS, CHECKBOX_CSS, COLLAPSIBLE_CSS, COMPACT_BUTTON_CSS, TABS_CSS, TEXT_CSS

# Without min_width, Panel makes a layout as wide as its children, which overflows a phone.
STRETCH: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": 0, "min_width": 0}
STRETCH_SPACED: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": (4, 0)}


def create_html(html: str = "", **options: Any) -> pn.pane.HTML:
    """Create a styled HTML pane. The caller must escape text from users and files."""
    return pn.pane.HTML(html, stylesheets=[TEXT_CSS], disable_math=True, **STRETCH_SPACED | options)


def create_heading(title: str) -> pn.pane.HTML:
    """Create a section heading for the sidebar."""
    return create_html(f"<h4>{title}</h4>")


def create_hint(text: str) -> pn.pane.HTML:
    """Create a line of small help text. `text` is escaped."""
    return create_html(f"<small>{escape(text)}</small>", margin=(0, 0, 4, 0))


def create_button(
    label: str, on_click: Callable[..., Any] | None = None, css: str = "", **options: Any
) -> pn.widgets.Button:
    """Create a styled button. `css` is appended to its stylesheet."""
    options = STRETCH_SPACED | options
    button = pn.widgets.Button(label=label, stylesheets=[BUTTON_CSS + css], **options)
    if on_click:
        button.on_click(on_click)
    return button


def create_checkbox_group(choices: list | dict, **options: Any) -> pn.widgets.CheckBoxGroup:
    """Create a styled group of checkboxes."""
    options = STRETCH_SPACED | options
    return pn.widgets.CheckBoxGroup(options=choices, stylesheets=[CHECKBOX_CSS], **options)


def create_checkbox(parameter: param.Boolean, **options: Any) -> pn.widgets.CheckBoxGroup:
    """Create a checkbox linked in both directions to a Boolean parameter.

    It is a group of one, because Bokeh's plain checkbox ignores clicks on its label.
    """
    owner, name = parameter.owner, parameter.name
    assert isinstance(owner, param.Parameterized)
    assert name is not None

    def get_selection() -> list[str]:
        return [str(parameter.label)] if getattr(owner, name) else []

    checkbox = create_checkbox_group([str(parameter.label)], value=get_selection(), **options)
    checkbox.param.watch(lambda event: setattr(owner, name, bool(event.new)), "value")
    owner.param.watch(lambda _: checkbox.param.update(value=get_selection()), name)
    return checkbox


def create_segmented_control(parameter: param.Selector, **options: Any) -> Any:
    """Create a row of buttons linked in both directions to a Selector parameter."""
    options = STRETCH_SPACED | {"stylesheets": [BUTTON_CSS, COMPACT_BUTTON_CSS]} | options
    return pn.widgets.RadioButtonGroup.from_param(parameter, description=None, **options)


def create_flex_row(*items: Any, gap: str = "8px", **options: Any) -> pn.Row:
    """Create a row that wraps on a narrow screen."""
    styles = {"flex-wrap": "wrap", "gap": gap, "min-width": "0"} | options.pop("styles", {})
    return pn.Row(*items, styles=styles, **STRETCH | options)


def create_flex_column(*items: Any, basis: int, grow: int = 1, **options: Any) -> pn.Column:
    """Create a child of `create_flex_row` with a preferred width of `basis` pixels."""
    styles = {"flex": f"{grow} 1 {basis}px", "min-width": "0"} | options.pop("styles", {})
    return pn.Column(*items, styles=styles, **{"margin": 0} | options)


def create_collapsible(
    title: str, create_contents: Callable[[], Iterable[Any]], indent: int = 0
) -> pn.Column:
    """Create a collapsible section whose contents are created when it is first expanded."""
    toggle = pn.widgets.Toggle(label=title, stylesheets=[COLLAPSIBLE_CSS], **STRETCH)
    body = pn.Column(visible=False, sizing_mode="stretch_width", margin=(0, 0, 8, 0))

    def set_expanded(event: param.parameterized.Event) -> None:
        body.param.update(objects=body.objects or list(create_contents()), visible=event.new)

    toggle.param.watch(set_expanded, "value")
    return pn.Column(toggle, body, sizing_mode="stretch_width", margin=(0, 0, 0, indent))


class TabSwitcher:
    """Keyboard-accessible tabs, each created when it is first shown.

    Parameters
    ----------
    factories : mapping
        The function that creates each page, by label. A page's `is_active` attribute, if it has
        one, is kept equal to its visibility.
    *stylesheets : str
        CSS for the row of buttons.
    deferred : bool
        Create no page until `show_page` is called.
    """

    def __init__(
        self, factories: Mapping[str, Callable[[], Any]], *stylesheets: str, deferred: bool = False
    ) -> None:
        self.pages: dict[str, Any] = {}
        self._factories = factories
        self._containers: dict[str, pn.Column] = {}
        self.body = pn.Column(**STRETCH)
        self.buttons = pn.widgets.RadioButtonGroup(
            options=list(factories), stylesheets=list(stylesheets or [TABS_CSS]), **STRETCH
        )
        self.buttons.param.watch(self._on_selection, "value")
        if not deferred:
            self._update_visibility()

    def show_page(self, label: str | None = None) -> Any:
        """Show and return the page called `label`, by default the selected one."""
        self.buttons.value = label or self.buttons.value
        self._update_visibility()
        return self.pages[self.buttons.value]

    def select_page(self, label: str) -> None:
        """Select a page. If the switcher is still deferred, it is not created yet."""
        self.buttons.value = label

    def _on_selection(self, _: object) -> None:
        if self.pages:
            self._update_visibility()

    def _update_visibility(self) -> None:
        selected = self.buttons.value
        if selected not in self.pages:
            self.pages[selected] = self._factories[selected]()
            self._containers[selected] = pn.Column(self.pages[selected], **STRETCH)
        for label, container in self._containers.items():
            container.visible = label == selected
            if hasattr(self.pages[label], "is_active"):
                self.pages[label].is_active = container.visible
        if len(self.body) < len(self._containers):
            self.body.append(self._containers[selected])


class ReentrancyGuard:
    """A context manager that is true while code sets widgets, so their watchers can return."""

    def __init__(self) -> None:
        self._depth = 0

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def __bool__(self) -> bool:
        return self._depth > 0
