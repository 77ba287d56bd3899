"""Makes model folders: from a trained model, or by fitting a head."""

import tileloom.core  # noqa: F401  # First, since it turns onnxruntime's telemetry off.
from tileloom.convert.conversion import Conversion, convert
from tileloom.convert.fitting import fit
from tileloom.convert.pixels import write_pixel_model
from tileloom.core.model.folder import check_destination

__all__ = ["Conversion", "check_destination", "convert", "fit", "write_pixel_model"]
