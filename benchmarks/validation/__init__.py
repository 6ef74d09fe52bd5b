"""The checks behind docs/validation.md. The tests run quick versions of some."""
