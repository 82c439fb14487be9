# Networks as PyTorch's exporters write them.
pip install --quiet onnxscript
pytest tests/slow/test_exporters.py
