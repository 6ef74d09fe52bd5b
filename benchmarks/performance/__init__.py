"""The sections of docs/performance.md."""
