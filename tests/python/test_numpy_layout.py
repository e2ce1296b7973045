import re
import sysconfig
from pathlib import Path

import numpy as np

from layout import assert_in_c, same_members


def test_declarations_match_numpys_header():
    table = (Path(np.get_include()) / "numpy" / "__multiarray_api.h").read_text()
    entries = {
        "abi_version": "PyArray_GetNDArrayCVersion",
        "array_type": "PyArray_Type",
        "new_from_descr": "PyArray_NewFromDescr",
    }
    members = "data nd dimensions strides base descr flags"
    conditions = [
        *same_members("numpy_array", "PyArrayObject_fields", members),
        "NUMPY_WRITEABLE == NPY_ARRAY_WRITEABLE",
        "NUMPY_NEWEST_ABI >= NPY_ABI_VERSION",
    ]
    for ours, theirs in entries.items():
        index = re.search(rf"(?s)#define {theirs} .*?PyArray_API\[(\d+)\]", table)[1]
        conditions.append(f"offsetof(numpy_table, {ours}) == {index} * sizeof(void *)")
    folders = [np.get_include(), sysconfig.get_path("include")]
    assert_in_c(["numpy_abi.h", "numpy/ndarraytypes.h"], folders, conditions)
