"""A simulated history of OpenVINO and ONNX Runtime, for trying ciquery offline, and one real job."""

from ciquery.sample.real_job import openvino_job
from ciquery.sample.store import ensure_sample

__all__ = ["ensure_sample", "openvino_job"]
