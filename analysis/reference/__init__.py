"""Data about particular methods: published figures, a paper's claims, and the defaults of format-1 results.

No other part of `analysis` names a method. This package imports only the standard library.
"""

from analysis.reference.default_claims import resolve_claims

__all__ = ["resolve_claims"]
