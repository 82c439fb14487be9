"""What PyInstaller cannot see in import statements: the models, the kernels, and modules that are loaded by name."""

from PyInstaller.utils.hooks import can_import_module, collect_data_files, collect_submodules

SUBPACKAGES = "_native", "_utils", "_detection", "_engine", "_image"  # the commands and trainers would bring in PyTorch

datas = collect_data_files("dffdm", includes=["models/*.safetensors"])
datas += collect_data_files("dffdm.kernels", includes=["*.cl"])  # outside the package in an editable install
hiddenimports = [
    *(module for name in SUBPACKAGES for module in collect_submodules(f"dffdm.{name}")),
    "dffdm.kernels",
    *filter(can_import_module, ["onnx", "onnx.inliner", "pillow_heif"]),
]
