"""The search memo, the research ledger, host memory and knowledge files."""
