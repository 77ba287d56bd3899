"""Writing files: whole or not at all, and never over a file that tileloom did not write."""

from tileloom.core.outputs.ownership import check_replaceable, is_own, recorded_runs
from tileloom.core.outputs.writing import check_not_inputs, replacing, writing

__all__ = ["check_not_inputs", "check_replaceable", "is_own", "recorded_runs", "replacing", "writing"]
