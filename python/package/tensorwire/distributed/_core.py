"""The compiled classes under this package."""

from .._native import ranks as _ranks

globals().update({name: getattr(_ranks, name) for name in _ranks.__all__})
