"""Write an ONNX model that finds vegetation by NDVI, from a red and a near-infrared band."""

import sys

import onnx
import onnx.parser

# The probability is 0.5 where NDVI is 0.3.
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
ndvi (float[N,2,H,W] bands) => (float[N,1,H,W] vegetation)
<float[1,2,1,1] minus = {-1, 1}, float[1,2,1,1] plus = {1, 1},
 float tiny = {1e-6}, float cut = {0.3}, float gain = {20}>
{
    difference = Conv(bands, minus)
    sum = Conv(bands, plus)
    safe_sum = Add(sum, tiny)
    ndvi = Div(difference, safe_sum)
    above = Sub(ndvi, cut)
    logits = Mul(above, gain)
    vegetation = Sigmoid(logits)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
