"""The variation of the dust across a field: its detection, its posterior and its removal."""
