import sys
from pathlib import Path

import torch

from layout import assert_in_c, same_members

STRUCTS = {
    ("dl_version", "DLPackVersion"): "major minor",
    ("dl_device", "DLDevice"): "device_type device_id",
    ("dl_type", "DLDataType"): "code bits lanes",
    ("dl_view", "DLTensor"): "data device ndim dtype shape strides byte_offset",
    ("dl_versioned", "DLManagedTensorVersioned"): "version manager_ctx deleter flags dl_tensor",
    ("dl_exchange_header", "DLPackExchangeAPIHeader"): "version prev_api",
    ("dl_exchange", "DLPackExchangeAPI"): """
        header managed_tensor_allocator managed_tensor_from_py_object_no_sync
        managed_tensor_to_py_object_no_sync dltensor_from_py_object_no_sync current_work_stream
    """,
}
CONSTANTS = {
    "DL_MAJOR_VERSION": "DLPACK_MAJOR_VERSION",
    "DL_CPU": "kDLCPU",
    "DL_CUDA": "kDLCUDA",
    "DL_CUDA_HOST": "kDLCUDAHost",
    "DL_CUDA_MANAGED": "kDLCUDAManaged",
    "DL_INT": "kDLInt",
    "DL_UINT": "kDLUInt",
    "DL_FLOAT": "kDLFloat",
    "DL_BFLOAT": "kDLBfloat",
    "DL_COMPLEX": "kDLComplex",
    "DL_BOOL": "kDLBool",
    "DL_FLOAT8_E4M3FN": "kDLFloat8_e4m3fn",
    "DL_FLOAT8_E5M2": "kDLFloat8_e5m2",
    "DL_READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
    "DL_IS_COPIED": "DLPACK_FLAG_BITMASK_IS_COPIED",
}


def test_declarations_match_the_header_that_pytorch_installs():
    conditions = [f"(long){ours} == (long){theirs}" for ours, theirs in CONSTANTS.items()]
    conditions.append("offsetof(DLManagedTensor, dl_tensor) == 0")
    for (ours, theirs), members in STRUCTS.items():
        conditions += [f"sizeof({ours}) == sizeof({theirs})", *same_members(ours, theirs, members)]
    # A wheel keeps the header in the package, and conda in the environment.
    folders = [Path(torch.__file__).parent / "include", Path(sys.base_prefix) / "include"]
    assert_in_c(["dlpack_abi.h", "ATen/dlpack.h"], folders, conditions)
