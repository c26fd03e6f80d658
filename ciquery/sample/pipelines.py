"""The sample's pipelines. Some names are real; apart from the one real job, every duration is made up."""

from dataclasses import dataclass

from ciquery.sample.real_job import STEP_SECONDS


@dataclass(frozen=True)
class Job:
    name: str
    """It may hold {version} or {sha}, which change over time."""
    pool: str
    steps: dict[str, int]
    """The usual seconds of each step."""
    timeout_minutes: int = 150
    component: str | None = None
    """A pull request that does not touch it skips the job."""


@dataclass(frozen=True)
class Pipeline:
    name: str
    source: str
    jobs: tuple[Job, ...]
    provider: str = "github"
    serial: int = 1
    """This many jobs run one after the other, and then all the rest at once."""
    gated: int = 0
    """If there is a gate job, it sums up this many of the first jobs."""


SITE = "https://simulated.example"
OPENVINO, CONTRIB = "openvinotoolkit/openvino", "openvinotoolkit/openvino_contrib"
ORT, ORT_AZURE = "microsoft/onnxruntime", "onnxruntime/onnxruntime"
GATE = Job("ci/gha_overall_status", "ubuntu-latest", {"Check the status of all jobs": 2})
GPU_POOL = "windows-gpu"


def _build(pool: str, build_s: int) -> Job:
    steps = {"Clone OpenVINO": 236, "Install python dependencies": 70, "Cmake build - OpenVINO": build_s}
    return Job("Build", pool, {"Set up job": 2, **steps, "Upload OpenVINO package": 9})


def _tests(name: str, pool: str, seconds: int, component: str | None = None) -> Job:
    steps = {"Set up job": 2, "Download OpenVINO package": 14, "Run tests": seconds}
    return Job(name, pool, steps, component=component)


FLAKY_JOB, BROKEN_JOB = "Python / Python unit tests", "Samples / Download and run"
SHARDS = tuple(f"Conformance / Operations (shard {index}/3)" for index in (1, 2, 3))
NEVER_PASSES, BEGINS_TO_FAIL = "Models (speech)", "Models (diffusion)"
_LINUX_JOBS = {
    "Core": ["C++ / C++ unit tests", FLAKY_JOB, "Python / API tests (3.11)", "Python / API tests (3.12)"],
    "CPU": ["CPU / Functional tests", "CPU / Unit tests", "CPU / Snippets", *SHARDS],
    "PyTorch": ["PyTorch / Layer tests (torch {version})", "PyTorch / Models", "PyTorch / Export"],
    "ONNX": ["ONNX / Layer tests", "ONNX / Models", "ONNX / Runtime integration"],
    "TensorFlow": ["TensorFlow / Layer tests", "TensorFlow / Models", "TensorFlow / Lite", "JAX / Layer tests"],
    "GPU": ["GPU / Unit tests", "GPU / Functional tests", "GPU / Kernel cache", "NPU / Unit tests"],
    "Packages": ["Packages / Debian", "Packages / Wheels", "Packages / JavaScript", "Packages / Conan"],
    "Extras": ["Tokenizers / Build and test", "Contrib / Tests ({sha})", "Tools / Converter tests", BROKEN_JOB],
}
COMPONENTS = tuple(_LINUX_JOBS)
_LINUX_TESTS = (
    _tests(name, "linux-4-cores", 820 if name == FLAKY_JOB else 200 + 37 * len(name) % 500, component)
    for component, names in _LINUX_JOBS.items()
    for name in names
)
_SMART_CI = Job("Smart_CI", "ubuntu-latest", {"Set up job": 1, "Get affected components": 9})
_LINUX_BUILD = Job("Build / Build", "linux-16-cores", STEP_SECONDS)
_WINDOWS_TESTS = _tests("C++ unit tests", "windows-4-cores", 760)
LINUX = Pipeline("Linux", OPENVINO, (_SMART_CI, _LINUX_BUILD, *_LINUX_TESTS), serial=2, gated=19)
WINDOWS = Pipeline("Windows", OPENVINO, (_build("windows-16-cores", 640), _WINDOWS_TESTS))
ANDROID = Pipeline("Android ARM64", OPENVINO, (_build("linux-16-cores", 330),))
ON_PUSH = (LINUX, WINDOWS, ANDROID)
_MODELS = ("Models (vision)", "Models (language)", "Models (audio)", "Models (ranking)", BEGINS_TO_FAIL, NEVER_PASSES)
MODELS = Pipeline("Nightly models", OPENVINO, tuple(_tests(name, "linux-4-cores", 1500) for name in _MODELS))
LABELER = Pipeline("Pull Request Labeler", OPENVINO, (Job("triage", "ubuntu-latest", {"Run actions/labeler@v5": 5}),))
_RERUN = Job("Rerun Workflow", "ubuntu-latest", {"Set up job": 1, "Look for known errors": 20})
RERUNNER = Pipeline("Rerun Workflow with Known Errors", OPENVINO, (_RERUN,))
"""Another run's end starts it."""
JENKINS = Pipeline("Jenkins", OPENVINO, (Job("ci/jenkins", "ubuntu-latest", {"Run echo": 1}),))
"""It only echoes, so that the merge queue finds a check of this name."""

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
