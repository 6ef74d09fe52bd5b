"""Colours and stylesheets shared by the tabs."""

# The colour-blind-safe palette of Okabe & Ito (2008).
BLUE = "#0072B2"
VERMILLION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
SKY = "#56B4E9"
PURPLE = "#CC79A7"
PALETTE = (BLUE, VERMILLION, GREEN, ORANGE, SKY, PURPLE)
MEMBER_COLOUR = "#E6007E"  # of clusters; far from every colour of the viridis colour map
BLACK, GREY, AXIS_COLOUR = "#000000", "#666666", "#8894A0"
TEXT_COLOUR, MUTED_COLOUR, BORDER_COLOUR, SURFACE_COLOUR = (
    "#1B2733",
    "#55616D",
    "#DDE2E7",
    "#F5F7F9",
)
ERROR_COLOUR = "#B03A00"
BASE_STYLES = {
    "--bokeh-font-size": "13px",
    "--design-primary-color": BLUE,
    "--design-surface-color": "#E9EEF2",
    "color": TEXT_COLOUR,
}
CARD_STYLES = {"background": SURFACE_COLOUR, "border-radius": "8px", "padding": "10px 12px"}
TEXT_CSS = f"""
:host {{ font-size: 13px; line-height: 1.4; overflow-wrap: anywhere; }}
h3 {{ margin: 0; font-size: 15px; }}
h4 {{ margin: 8px 0 0; font-size: 11.5px; letter-spacing: .07em; text-transform: uppercase;
      color: {MUTED_COLOUR}; }}
p, ul {{ margin: 0 0 6px; }}
small {{ display: block; font-size: 12px; color: {MUTED_COLOUR}; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 4px 0 8px;
         overflow-wrap: normal; }}
th, td {{ padding: 3px 10px; text-align: right; border-bottom: 1px solid {BORDER_COLOUR}; }}
td {{ white-space: nowrap; }}
th:first-child, td:first-child {{ text-align: left; padding-left: 0; }}
.compact td, .compact th {{ padding: 1px 0 1px 8px; white-space: nowrap; font-size: 12.5px; }}
.compact table {{ width: 100%; margin: 2px 0 0; }}
pre {{ margin: 0; padding: 10px; background: {SURFACE_COLOUR}; border-radius: 6px;
       white-space: pre-wrap; }}
.notice {{ padding: 8px 12px; border-left: 4px solid #E69F00; background: #FFF6E3;
           border-radius: 4px; margin-bottom: 8px; }}
.notice[role=alert] {{ border-color: #D55E00; background: #FDEEE4; }}
.tag {{ padding: 1px 8px; border-radius: 9px; font-size: 12px; font-weight: 600;
        background: #E4E9EE; white-space: nowrap; }}
"""
# :not(#_) adds the specificity of an id, which overrides Panel's rules.
_BUTTON = ".bk-btn:not(#_)"
BUTTON_CSS = f"""
{_BUTTON} {{ background: white; border: 1px solid #BFC8D0; color: {TEXT_COLOUR}; box-shadow: none;
             outline: none; }}
{_BUTTON}:hover {{ border-color: {BLUE}; }}
{_BUTTON}.bk-active {{ background: #DCEDF8; border-color: {BLUE}; color: #00517F; z-index: 1; }}
{_BUTTON}.bk-btn-primary {{ background: {BLUE}; border-color: {BLUE}; color: white;
                            font-weight: 600; }}
{_BUTTON}:focus-visible {{ outline: 2px solid {TEXT_COLOUR}; outline-offset: -3px; }}
{_BUTTON}[disabled] {{ opacity: .42; }}
{_BUTTON} a {{ color: inherit; }}
"""
COMPACT_BUTTON_CSS = f"{_BUTTON} {{ padding: 4px 5px; }}"
LEFT_ALIGNED_BUTTON_CSS = f"{_BUTTON} {{ justify-content: flex-start; text-align: left; }}"


def make_tabs_css(colour: str, active_colour: str, underline_colour: str, padding: str) -> str:
    """Return CSS that draws a button group as underlined tabs."""
    return f"""
.bk-btn-group {{ flex-wrap: wrap; }}
{_BUTTON} {{ flex: none; width: auto; height: auto; padding: {padding}; font-size: 14px;
    font-weight: 500; color: {colour}; background: none; border: none; border-radius: 0;
    box-shadow: none; outline: none; }}
{_BUTTON}:hover, {_BUTTON}.bk-active {{ color: {active_colour}; }}
{_BUTTON}.bk-active {{ box-shadow: inset 0 -3px {underline_colour}; }}
{_BUTTON}:focus-visible {{ outline: 2px solid; outline-offset: -5px; }}
"""


TABS_CSS = (
    make_tabs_css(MUTED_COLOUR, BLUE, BLUE, "8px 9px")
    + f":host {{ box-shadow: inset 0 -1px {BORDER_COLOUR}; }}"
)
COLLAPSIBLE_CSS = f"""
{_BUTTON} {{ text-align: left; justify-content: flex-start; padding: 8px 0; border: none;
    border-top: 1px solid {BORDER_COLOUR}; border-radius: 0; color: {TEXT_COLOUR}; background: none;
    box-shadow: none; font-weight: 600; outline: none; transform: none; }}
{_BUTTON}:focus-visible {{ outline: 2px solid; outline-offset: -2px; }}
{_BUTTON}::before {{ content: "▸" / ""; display: inline-block; width: 16px;
    color: {MUTED_COLOUR}; }}
{_BUTTON}.bk-active::before {{ content: "▾" / ""; }}
"""
CHECKBOX_CSS = """
.bk-input-group { flex-wrap: wrap; gap: 3px 12px; white-space: normal; }
.bk-input-group.bk-inline > *:not(:first-child) { margin-left: 0; }
input { accent-color: #0072B2; } input:disabled + span { opacity: .5; }
"""
