"""From a catalogue to posterior draws."""
