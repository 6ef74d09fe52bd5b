"""Input boxes that always display the value in force."""

import math
from collections.abc import Callable
from html import escape
from typing import Any, Self

import panel as pn
import param

from hmead.errors import HmeadError
from hmead.extinction.quantities import QUANTITIES

from .components import STRETCH, ReentrancyGuard, create_html
from .formatting import QUANTITY_LABELS
from .style import ERROR_COLOUR, MUTED_COLOUR

_INLINE_CSS = f"""
.bk-input-group {{ flex-direction: row; align-items: center; gap: 8px; white-space: normal; }}
label {{ flex: 1; line-height: 1.15; }}
label::after {{ content: var(--range) / ""; display: block; font-size: 11px;
                color: {MUTED_COLOUR}; }}
.bk-input-container {{ flex: none; width: 84px; }}
.bk-input {{ min-height: 26px; padding: 0 6px; text-align: right; }}
.bk-input::placeholder {{ color: {MUTED_COLOUR}; }}
"""


class TextField(pn.viewable.Viewer):
    """A text box that reverts a rejected entry and states the reason beside it.

    Parameters
    ----------
    label : str
        The label of the box.
    commit : callable
        Applies the typed text, or raises `HmeadError` to reject it.
    hint : str
        Help text below the box.
    **options
        Parameters of the `TextInput`.
    """

    def __init__(
        self, label: str, commit: Callable[[str], Any], hint: str = "", **options: Any
    ) -> None:
        super().__init__()
        self.error_message = ""
        self._commit, self._hint, self._text = commit, hint, ""
        self._updating = ReentrancyGuard()
        self.input = pn.widgets.TextInput(label=label, **STRETCH | options)
        self.input.param.watch(self._commit_input, "value")
        # After the commit, Panel handles the Enter key by writing the typed text to the box again.
        self.input.param.watch(lambda _: self.show_text(self._text), "enter_pressed")
        self._note = create_html(margin=0)
        self.layout = pn.Column(self.input, self._note, **STRETCH | {"margin": (4, 0)})
        self._draw_note()

    def __panel__(self) -> pn.Column:
        return self.layout

    def show_text(self, text: str) -> None:
        """Display `text` as the value in force."""
        if text != self._text:
            self._text, self.error_message = text, ""
            self._draw_note()
        with self._updating:
            self.input.param.update(value=text, value_input=text)

    def set_hint(self, hint: str, disabled: bool = False) -> None:
        """Replace the help text, and disable or enable the box."""
        self._hint, self.input.disabled = hint, disabled
        self._draw_note()

    def _commit_input(self, event: param.parameterized.Event) -> None:
        if self._updating:
            return
        self.error_message = ""
        try:
            self._commit(event.new)
        except HmeadError as error:
            self.error_message = f"“{event.new[:40]}” was not applied. {error}"
        self.show_text(self._text)
        self._draw_note()

    def _draw_note(self) -> None:
        html = f"<small>{escape(self._hint)}</small>" if self._hint else ""
        if self.error_message:
            style = f"color:{ERROR_COLOUR};font-weight:600"
            html = f'<small role="alert" style="{style}">{escape(self.error_message)}</small>{html}'
        self._note.param.update(object=html, visible=bool(html))


class NumberField(TextField):
    """A number box, with an optional slider, linked in both directions to a parameter.

    The label, allowed range and step are those of the parameter. A watcher of the parameter may
    reject a value by restoring the previous one and raising `HmeadError`.

    Parameters
    ----------
    parameter : param.Number
        A parameter of an instance. The box may be empty if it allows None.
    slider : bool
        Add a slider over the parameter's soft bounds.
    hint : str
        Help text below the field.
    **options
        Parameters of the `TextInput`. `css_classes` go to the whole field.
    """

    def __init__(
        self,
        parameter: param.Parameter,
        slider: bool = False,
        hint: str = "",
        **options: Any,
    ) -> None:
        self._parameter: Any = parameter
        self._scale = 1.0
        css_classes = options.pop("css_classes", [])
        super().__init__(
            str(parameter.label), self._commit_number, hint, stylesheets=[_INLINE_CSS], **options
        )
        self.layout.css_classes = css_classes
        self.slider: pn.widgets.FloatSlider | None = None
        if slider:
            start, end = parameter.get_soft_bounds()
            self.slider = pn.widgets.FloatSlider(
                start=start,
                end=end,
                value=start,
                step=parameter.step or (end - start) / 100,
                show_value=False,
                tooltips=False,
                **STRETCH | {"margin": (2, 8)},
            )
            self.slider.param.watch(self._commit_slider, "value")
            self.layout.insert(1, self.slider)
        owner = self._parameter.owner
        owner.param.watch(self._show_value, parameter.name)
        owner.param.watch(self._show_bounds, parameter.name, what="bounds")
        self._show_value()

    def link_quantity(self, quantity: param.Selector, label: str) -> Self:
        """Display an A6250 in the selected quantity. `label` has {} for the name of that."""
        selector: Any = quantity

        def convert_display(*_: object) -> None:
            name = getattr(selector.owner, selector.name)
            self._scale, self.input.label = QUANTITIES[name], label.format(QUANTITY_LABELS[name])
            self._show_value()
            self._draw_note()

        selector.owner.param.watch(convert_display, selector.name)
        convert_display()
        return self

    def show_automatic_value(self, value: float) -> None:
        """If the parameter is None, show the `value` that is used instead, as a placeholder."""
        if getattr(self._parameter.owner, self._parameter.name) is None:
            self.input.placeholder = f"{self._to_display(value):.0f}"
            self._move_slider(value)

    def _move_slider(self, value: float) -> None:
        # Sending back a rounded copy of the slider's value would undo any later movement of it.
        if self.slider is not None and abs(value - (self.slider.value or 0)) > 1e-6:
            with self._updating:
                self.slider.value = min(max(value, self.slider.start), self.slider.end)

    def _to_display(self, value: float) -> float:
        return value if self._scale == 1 else float(f"{value * self._scale:.4g}")

    def _get_displayed_bounds(self) -> list[float | None]:
        bounds = self._parameter.bounds or (None, None)
        return [None if bound is None else self._to_display(bound) for bound in bounds]

    def _format_range(self) -> str:
        low, high = self._get_displayed_bounds()
        if low is None:
            return "any" if high is None else f"at most {high:,}"
        if high is None:
            return f"at least {low:,}"
        return " to ".join(f"{bound:,}".removesuffix(".0") for bound in (low, high))

    def _draw_note(self) -> None:
        super()._draw_note()
        self.input.styles = {"--range": f'"{self._format_range()}"'}

    def _parse_number(self, text: str) -> float | None:
        parameter, text = self._parameter, text.strip().replace("−", "-")
        if not text and parameter.allow_None:
            return None
        is_integer = isinstance(parameter, param.Integer)
        low, high = self._get_displayed_bounds()
        try:
            value = int(text) if is_integer else float(text)
            is_valid = math.isfinite(value)
        except ValueError, OverflowError:
            is_valid = False
        if is_valid and (low is None or value >= low) and (high is None or value <= high):
            # A displayed bound is rounded, so it may convert to just outside the parameter's.
            return value if self._scale == 1 else parameter.crop_to_bounds(value / self._scale)
        kind = "an integer" if is_integer else "a number"
        raise HmeadError(f"Enter {kind} ({self._format_range()}).")

    def _commit_number(self, text: str) -> None:
        setattr(self._parameter.owner, self._parameter.name, self._parse_number(text))

    def _commit_slider(self, event: param.parameterized.Event) -> None:
        if not self._updating:
            self.input.value = format_number(self._to_display(round(event.new, 6)))

    def _show_value(self, *_: object) -> None:
        value = getattr(self._parameter.owner, self._parameter.name)
        self.show_text("" if value is None else format_number(self._to_display(value)))
        if value is not None:
            self._move_slider(value)

    def _show_bounds(self, *_: object) -> None:
        if self.slider is not None:
            start, end = self._parameter.get_soft_bounds()
            self.slider.param.update(start=start, end=end)
        self._draw_note()


def format_number(value: float) -> str:
    """Format a number so that parsing it gives the same value to 12 significant digits."""
    return str(value) if isinstance(value, int) else f"{value:.12g}"
