"""The browser's side of a served page: its cookie, its URL and its reconnection."""

import re
import secrets
from collections.abc import Mapping
from urllib.parse import urlencode

import panel as pn
from bokeh.models import CustomJS

from ..common.components import create_html

COOKIE_NAME = "hmead_visitor"
PAGE_ID_KEY = "page"
_VISITOR_ID = re.compile(r"[\w-]{32}", re.ASCII)
# Panel's template has no viewport tag, without which a phone lays the page out 980 pixels wide.
_SET_UP = """<script>
document.cookie = "{name}={value}; path=/; max-age=604800; SameSite=Lax"
if (!document.querySelector("meta[name=viewport]")) document.head.insertAdjacentHTML(
    "beforeend", '<meta name="viewport" content="width=device-width, initial-scale=1">')
</script>"""
# Bokeh's own reconnection resends no missed update and fails once the session has expired, so
# the page reloads when the server answers again.
_RELOAD_WHEN_REACHABLE = """
const banner = document.body.appendChild(document.createElement("div"))
banner.role = "alert"
banner.textContent = "Connection lost. Your work is kept on the server; reconnecting…"
banner.style = `position:fixed; inset:0 0 auto; z-index:9999; padding:14px; text-align:center;
    font:600 15px sans-serif; background:#FFF6E3; border-bottom:2px solid #E69F00`
const probe = document.querySelector("script[src*='bokeh']").src
const options = {method: "HEAD", cache: "no-store"}
const poll = () => fetch(probe, {...options, signal: AbortSignal.timeout(5000)})
    .then((response) => response.ok ? location.reload() : Promise.reject())
    .catch(() => setTimeout(poll, 2000))
setTimeout(poll, 1000)
"""


def get_request_query() -> dict[str, str]:
    """Return the query of the URL that started the current session."""
    arguments = pn.state.session_args.items()
    return {key: values[0].decode(errors="replace") for key, values in arguments if values}


class BrowserLink(pn.viewable.Viewer):
    """Invisible panes that identify the browser, rewrite its URL and reconnect it."""

    def __init__(self) -> None:
        super().__init__()
        cookie = pn.state.cookies.get(COOKIE_NAME, "")
        self.visitor_id = cookie if _VISITOR_ID.fullmatch(cookie) else secrets.token_urlsafe(24)
        self._url_pane = create_html(margin=0)
        set_up = create_html(_SET_UP.format(name=COOKIE_NAME, value=self.visitor_id), margin=0)
        self._layout = pn.Row(set_up, self._url_pane, margin=0, height=0)
        if document := pn.state.curdoc:
            document.js_on_event("connection_lost", CustomJS(code=_RELOAD_WHEN_REACHABLE))

    def __panel__(self) -> pn.Row:
        return self._layout

    def set_query(self, query: Mapping[str, str]) -> None:
        """Replace the URL's query. Unlike Panel's Location, this adds no history entry."""
        self._url_pane.object = (
            f'<script>history.replaceState(null, "", "?{urlencode(query)}")</script>'
        )
