# AddressSanitizer, UndefinedBehaviorSanitizer and Cython's bounds checks.
flags="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv"
CXXFLAGS=$flags LDFLAGS=$flags DFFDM_BOUNDS_CHECKS=1 build_into build/sanitized
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
  PYTHONPATH=$PWD/build/sanitized PYTHONSAFEPATH=1 pytest -n auto --capture=sys -m "not opencl" "${NATIVE_TESTS[@]}" \
  tests/detection tests/test_{detector,modelfile}.py tests/engine/test_onnx_import.py \
  tests/image/test_{arrays,input_types,orientation}.py tests/tracking/test_tracker.py
