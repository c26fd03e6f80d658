"""Step names and durations of one real, failed OpenVINO build job (run 20431), as GitHub showed them."""

import pandas as pd

FAILED_STEP = "Prepare debian packages for storage on share"
STEP_SECONDS = {
    "Set up job": 1,
    "Set up runner": 0,
    "Initialize containers": 39,
    "Clone OpenVINO (with trace)": 0,
    "Clone OpenVINO": 236,
    "Checkout the latest OneDNN for GPU in nightly": 0,
    "Clone OpenVINO Contrib": 0,
    "Generate product manifest and set CI_BUILD_NUMBER & CI_BUILD_DEV_TAG": 6,
    "System info": 0,
    "Install python dependencies": 57,
    "CMake configure - OpenVINO": 24,
    "Clean sccache stats": 0,
    "Cmake build - OpenVINO": 154,
    "Show sccache stats": 0,
    "Cmake install - OpenVINO": 1,
    "Pack openvino_package": 0,
    "Pack openvino_developer_package": 0,
    "Pack openvino_tests": 1,
    "Build Debian packages": 0,
    "Cmake & Build - OpenVINO Contrib": 0,
    "CMake configure, build and install - OpenVINO JS API": 0,
    "Pack openvino_js_package": 0,
    "Build RPM packages": 0,
    "Upload build logs": 1,
    "Upload OpenVINO package": 6,
    "Upload OpenVINO wheels": 0,
    "Upload OpenVINO js package": 0,
    "Upload OpenVINO developer package": 5,
    "Upload OpenVINO RPM packages": 0,
    "Upload OpenVINO debian packages": 0,
    "Upload OpenVINO tests package": 10,
    "Prepare debian packages for storage on share": 0,
    "Store artifacts to a shared drive": 2,
    "Post Clone OpenVINO Contrib": 0,
    "Post Clone OpenVINO": 0,
    "Stop containers": 5,
    "Complete runner": 0,
    "Complete job": 0,
}


def openvino_job() -> pd.DataFrame:
    """The real job's steps. A step of 0 s may have been skipped, so its outcome is unknown."""
    frame = pd.DataFrame({"step": list(STEP_SECONDS), "duration_s": list(map(float, STEP_SECONDS.values()))})
    frame.insert(0, "number", frame.index + 1)
    frame["outcome"] = frame["duration_s"].gt(0).map({True: "success", False: "unknown"})
    frame.loc[frame["step"] == FAILED_STEP, "outcome"] = "failure"
    return frame
