"""Secret masking. `rules.RULES` is the table of what is masked, and `scanner` applies it."""

from archaeology.masking.scanner import MASK, PATTERNS_VERSION, mask, mask_all

__all__ = ["MASK", "PATTERNS_VERSION", "mask", "mask_all"]
