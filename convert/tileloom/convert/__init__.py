"""Makes model folders: from a trained model, by fitting a head, or by quantising."""

import tileloom.core  # noqa: F401  # First, since it turns onnxruntime's telemetry off.
from tileloom.convert.conversion import Conversion, convert
from tileloom.convert.fitting import fit
from tileloom.convert.pixels import write_pixel_model
from tileloom.convert.quantization.search import Quantization, quantize
from tileloom.core.model.folder import check_destination

__all__ = ["Conversion", "Quantization", "check_destination", "convert", "fit", "quantize", "write_pixel_model"]
