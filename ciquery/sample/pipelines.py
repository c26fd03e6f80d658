"""The sample's pipelines. Some names are real; apart from the one real job, every duration is made up."""

from dataclasses import dataclass

from ciquery.sample.real_job import STEP_SECONDS


@dataclass(frozen=True)
class Job:
    name: str
    pool: str
    steps: dict[str, int]
    timeout_minutes: int = 150


@dataclass(frozen=True)
class Pipeline:
    name: str
    source: str
    jobs: tuple[Job, ...]
    """The first job runs first, and the others after it."""
    provider: str = "github"


OPENVINO, CONTRIB = "openvinotoolkit/openvino", "openvinotoolkit/openvino_contrib"
ORT, ORT_AZURE = "microsoft/onnxruntime", "onnxruntime/onnxruntime"
GATE_JOB = "ci/gha_overall_status"
GPU_POOL = "windows-gpu"


def _build(pool: str, build_s: int) -> Job:
    steps = {"Clone OpenVINO": 236, "Install python dependencies": 70, "Cmake build - OpenVINO": build_s}
    return Job("Build", pool, {"Set up job": 2, **steps, "Upload OpenVINO package": 9})


def _tests(name: str, pool: str, seconds: int) -> Job:
    return Job(name, pool, {"Set up job": 2, "Download OpenVINO package": 14, f"Run {name}": seconds})


_LINUX_TESTS = (_tests("C++ unit tests", "linux-4-cores", 610), _tests("Python unit tests", "linux-4-cores", 820))
_WINDOWS_TESTS = _tests("C++ unit tests", "windows-4-cores", 760)
LINUX = Pipeline("Linux", OPENVINO, (Job("Build", "linux-16-cores", STEP_SECONDS), *_LINUX_TESTS))
WINDOWS = Pipeline("Windows", OPENVINO, (_build("windows-16-cores", 640), _WINDOWS_TESTS))
ANDROID = Pipeline("Android ARM64", OPENVINO, (_build("linux-16-cores", 330),))
ON_PUSH = (LINUX, WINDOWS, ANDROID)

MASKED_STEP = "delete openvino_contrib temporary branch"
_SANITIZER_STEPS = {
    "fetch openvino master branch": 6,
    "checkout openvino submodules": 8,
    "checkout openvino_contrib master branch": 1,
    "fetch openvino_contrib master branch": 2,
    MASKED_STEP: 0,
    "fetch openvino_contrib": 2,
    "checkout openvino_contrib": 1,
    "cmake": 45,
    "ninja": 1500,
    "functional tests": 14200,
}
SANITIZER = Pipeline("Sanitizer CUDA", CONTRIB, (Job("cuda-compute-sanitizer", "lohika-ci", _SANITIZER_STEPS, 300),))
_FORMAT = Job("Python format", "ubuntu-latest", {"Set up job": 1, "Checkout": 19, "Run lint": 95})
LINT = Pipeline("Lint", ORT, (_FORMAT,))

AZP_COMMENTS = (
    "ONNX Runtime Web CI Pipeline,Windows GPU CI Pipeline,Linux Android Emulator QNN CI Pipeline,"
    "Windows GPU WebGPU CI Pipeline,Windows OpenVINO CI Pipeline",
    "Linux CPU CI Pipeline,Linux CPU Minimal Build E2E CI Pipeline,Linux GPU CI Pipeline,"
    "Linux GPU TensorRT CI Pipeline,Linux OpenVINO CI Pipeline,Linux QNN CI Pipeline,MacOS CI Pipeline,"
    "Windows ARM64 QNN CI Pipeline,Windows CPU CI Pipeline",
    "Windows GPU TensorRT CI Pipeline,onnxruntime-binary-size-checks-ci-pipeline,orttraining-linux-ci-pipeline,"
    "orttraining-linux-gpu-ci-pipeline,orttraining-ortmodule-distributed,Windows x64 QNN CI Pipeline,Big Models",
)


def _azure(index: int, name: str) -> Pipeline:
    system = "windows" if "Windows" in name else "macos" if "MacOS" in name else "linux"
    pool = f"{system}-{'gpu' if 'gpu' in name.lower() else 'cpu'}"
    steps = {"Initialize job": 6, "Checkout microsoft/onnxruntime to s": 48, "Build": 700 + 170 * (index % 7)}
    steps |= {"Run tests": 400 + 210 * (index % 5), "Publish test results": 8}
    return Pipeline(name, ORT_AZURE, (Job("Build and test", pool, steps),), "azure")


AZURE = [_azure(index, name) for index, name in enumerate(",".join(AZP_COMMENTS).split(","))]
AZURE_ON_TRUNK = [AZURE[index] for index in (0, 1, 3, 5, 7, 11, 13)]
