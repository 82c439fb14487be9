# Compiles and links for Apple silicon, by Zig's Clang and against macOS's headers. Nothing here can run the result.
pip install --quiet "$ZIGLANG"
root=$PWD/build/macos
install_conda_python "$root/python" osx-arm64 "$PYTHON_VERSION"
zig="python -m ziglang c++ -target aarch64-macos.13.0"
CC=$zig CXX=$zig LDCXXSHARED="$zig -shared -undefined dynamic_lookup" SETUPTOOLS_EXT_SUFFIX=.so \
  CXXFLAGS="-I$root/python/include/python$PYTHON_VERSION" build_into "$root/built"
for extension in "$root"/built/dffdm/_native/*.so; do
  [ "$(od -An -N8 -tx4 "$extension")" = " feedfacf 0100000c" ]  # Mach-O for arm64
done
