# The OpenCL tests on Intel's driver for CPUs, which works on AMD's too. It comes before PoCL in the numbering.
root=$PWD/build/intel-opencl
[ -e "$root/lib/libintelocl.so" ] || pip install --quiet --ignore-installed --prefix "$root" intel-opencl-rt intel-cmplr-lib-rt
mkdir -p "$root/vendors"
echo "$root/lib/libintelocl.so" >"$root/vendors/intel.icd"
export OCL_ICD_VENDORS=$root/vendors LD_LIBRARY_PATH=$root/lib
python -m dffdm devices | grep '^opencl:0 .*(Intel(R) OpenCL .*compute units'
pytest -n auto -m opencl
