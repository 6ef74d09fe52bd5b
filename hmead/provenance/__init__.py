"""How a catalogue and its fit were produced, as a Python script or a URL query."""
