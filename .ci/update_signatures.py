"""Run a small fit, and store the types with which it calls each precompiled kernel."""

import json

from numba import types

import hmead
from hmead.inference.kernels.precompilation import KERNEL_NAMES, SIGNATURE_PATH, get_kernel


def encode_type(value: types.Type, named_tuples: dict) -> str | list:
    """Return the JSON form of a Numba type, and add any named tuple's fields to `named_tuples`."""
    if isinstance(value, types.BaseTuple):
        items = [encode_type(item, named_tuples) for item in value]
        if not isinstance(value, types.BaseNamedTuple):
            return items
        name = f"{value.instance_class.__module__}:{value.instance_class.__name__}"
        named_tuples[name] = dict(zip(value.fields, items, strict=True))
        return name
    if isinstance(value, types.Array):
        return f"{value.dtype} {value.ndim} {value.layout}" + ("" if value.mutable else " readonly")
    return str(value)


if __name__ == "__main__":
    hmead.fit(hmead.simulate(n_stars=100, seed=0).catalogue, seed=0, max_draws=50)
    named_tuples: dict = {}
    kernels = {
        name: [encode_type(value, named_tuples) for value in get_kernel(name).signatures[0]]
        for name in KERNEL_NAMES
    }
    SIGNATURE_PATH.write_text(json.dumps(kernels | named_tuples, indent=1) + "\n", "utf-8")
