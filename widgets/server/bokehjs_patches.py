"""Patches to private parts of BokehJS. docs/architecture.md gives their measured gains."""

import panel as pn

from ..common.session_tasks import is_served

_HELPERS = """
const getPrototype = (module, name) => Bokeh.require(module)[name].prototype
const wrap = (owner, name, wrapper) => {
    const original = owner[name]
    if (!original) throw new Error(`BokehJS has no ${name}`)
    owner[name] = function (...args) {
        return wrapper(this, () => original.apply(this, args), ...args)
    }
}
"""
# For a served page only: other plots in a notebook may be styled by CSS.
PAINT_PATCHES = {
    # Each repaint queries the CSS of every colour and font, which no plot here uses.
    "CSS lookups": """
        getPrototype("core/visuals/visual", "VisualProperties")._get_css_value = () => ""
        const plot = getPrototype("models/plots/plot_canvas", "PlotView")
        Object.defineProperty(plot, "base_font_size", {get: () => 13})""",
    # Each repaint rewrites stylesheets with the same text, which forces a style recalculation.
    "Stylesheet updates": """
        wrap(getPrototype("core/dom", "InlineStyleSheet"), "_update", (self, original, css) => {
            if (css != self.css) original()
        })""",
    # A legend is rebuilt whenever the data of any of its renderers change.
    "Legend updates": """
        const legend = getPrototype("models/annotations/legend", "LegendView")
        wrap(legend, "_render_items", (self, original) => {
            const signature = `${self.model.ncols} ${self.model.items.map((item) => item.visible)}`
            if (self._should_rerender_items || signature != self.signature) original()
            else for (const entry of self.entries) self._toggle_inactive(entry)
            self.signature = signature
        })""",
    # Each event in a message may lay out the whole page. Once, after the last, is enough.
    "One layout per message": """
        let deferred = null
        wrap(getPrototype("document/document", "Document"), "apply_json_patch", (_, original) => {
            const layouts = deferred = new Map()
            try { original() } finally { deferred = null }
            for (const [root, name] of layouts) root[name]()
        })
        const layout = getPrototype("models/layouts/layout_dom", "LayoutDOMView")
        for (const name of ["compute_layout", "invalidate_layout"])
            wrap(layout, name, (self, original) => {
                if (!deferred || !self.is_layout_root) original()
                else if (deferred.get(self) != "invalidate_layout") deferred.set(self, name)
            })""",
    # A tick label that changes width lays out the whole page, though the plot keeps its size.
    "Layout of one plot": """
        const plot = getPrototype("models/plots/plot_canvas", "PlotView")
        wrap(plot, "_invalidate_layout_if_needed", (self, original) => {
            self.isLayoutLocal = self.parent?.layout == null
            try { original() } finally { self.isLayoutLocal = false }
        })
        wrap(plot, "compute_layout", (self, original) => {
            if (!self.isLayoutLocal) return original()
            self.measure_layout()
            self.update_bbox()
            self._compute_layout()
            self.after_layout()
        })""",
    # A plot outside the viewport is painted after a scroll, or 2 s after its last change.
    "Plots outside the viewport": """
        const timers = new Map()
        const paintDeferred = (view) => view.is_destroyed ? timers.delete(view) : view.paint(true)
        const isInViewport = (view) => {
            const {top, bottom} = view.el.getBoundingClientRect()
            return bottom > 0 && top < innerHeight - 40  // the first 40 px are a title
        }
        const plot = getPrototype("models/plots/plot_canvas", "PlotView")
        wrap(plot, "paint", (self, original, isForced) => {
            clearTimeout(timers.get(self))
            timers.delete(self)
            if (isForced || !self.is_displayed || isInViewport(self)) return original()
            timers.set(self, setTimeout(paintDeferred, 2000, self))
            self._is_displayed = false  // so that BokehJS marks the plot as finished
            try { original() } finally { self._is_displayed = true }
        })
        for (const type of ["scroll", "resize"]) addEventListener(
            type, () => [...timers.keys()].filter(isInViewport).forEach(paintDeferred), true)""",
}
_NOTEBOOK_PATCHES = {
    # A notebook sends one Bokeh message as several fragments. If a dropped connection loses one,
    # the receiver misreads every later message. This discards fragments until the next header.
    "Resynchronisation": """
        const receiver = getPrototype("protocol/receiver", "Receiver")
        wrap(receiver, "consume", (self, original, fragment) => {
            const isHeader = typeof fragment == "string" && fragment.startsWith('{"msgid"')
            if (isHeader) self._current_consumer = self._HEADER
            try {
                if (isHeader || self._current_consumer != self._HEADER) return original()
            } catch { self._current_consumer = self._HEADER }
            self.message = null
        })""",
}


def create_patch_pane() -> pn.pane.HTML:
    """Create an invisible pane that applies each patch once per page, or logs why it cannot."""
    patches = PAINT_PATCHES if is_served() else _NOTEBOOK_PATCHES
    blocks = "".join(
        f"try {{ {code}\n}} catch (error) {{ console.error('hmead: {name}:', error) }}\n"
        for name, code in patches.items()
    )
    script = f"if (!window.hmeadIsPatched) {{ {_HELPERS}{blocks}}}\nwindow.hmeadIsPatched = true"
    return pn.pane.HTML(
        f"<script>{script}</script>", disable_math=True, margin=0, width=0, height=0
    )
