"""Each operator in standard ONNX, opset 18 and later: one module per operator, which defines ``form``.

A form works at any rank unless it says otherwise, and returns values that its own nodes produce.
It never uses a reducing ScatterND, which has a race in onnxruntime.
"""
