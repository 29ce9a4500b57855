"""Models from ONNX's text format."""

import onnx


def parse(text, opset=18):
    imports = f'"": {opset}, "ai.segops": 1, "local": 1, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


FUNCTION = '<domain: "local", opset_import: ["": 18, "ai.segops": 1, "local": 1]>'
