# Exported models in ONNX Runtime's WebAssembly build, which npm fetches.
[ "$(node --print 'parseInt(process.versions.node)')" -ge 26 ] || { echo "This check needs Node 26." >&2; exit 1; }
pytest tests/slow/test_export_on_the_web.py
