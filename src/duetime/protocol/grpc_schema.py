"""The messages of the two gRPC services, with only the fields that Duetime reads or writes.

Names and numbers are Triton's and gRPC's own, since they are the wire format.
"""

from duetime.protocol.model_config_schema import MODEL_CONFIG
from duetime.protocol.protobuf import Schema

INFERENCE_SERVICE = "inference.GRPCInferenceService"
HEALTH_SERVICE = "grpc.health.v1.Health"

_MODEL = ["string name = 1", "string version = 2"]
_TENSOR = ["string name = 1", "string datatype = 2", "repeated int64 shape = 3"]
_CONTROL = ["string repository_name = 1", "string model_name = 2"]

INFERENCE = Schema(
    "inference",
    imports=[MODEL_CONFIG],
    messages={
        "ServerLiveRequest": [],
        "ServerLiveResponse": ["bool live = 1"],
        "ServerReadyRequest": [],
        "ServerReadyResponse": ["bool ready = 1"],
        "ModelReadyRequest": _MODEL,
        "ModelReadyResponse": ["bool ready = 1"],
        "ServerMetadataRequest": [],
        "ServerMetadataResponse": ["string name = 1", "string version = 2", "repeated string extensions = 3"],
        "ModelMetadataRequest": _MODEL,
        "ModelMetadataResponse": [
            "string name = 1",
            "repeated string versions = 2",
            "string platform = 3",
            "repeated TensorMetadata inputs = 4",
            "repeated TensorMetadata outputs = 5",
        ],
        "ModelMetadataResponse.TensorMetadata": _TENSOR,
        "InferParameter": [
            "bool bool_param = 1 in parameter_choice",
            "int64 int64_param = 2 in parameter_choice",
            "string string_param = 3 in parameter_choice",
            "double double_param = 4 in parameter_choice",
            "uint64 uint64_param = 5 in parameter_choice",
        ],
        "InferTensorContents": [
            "repeated bool bool_contents = 1",
            "repeated int32 int_contents = 2",
            "repeated int64 int64_contents = 3",
            "repeated uint32 uint_contents = 4",
            "repeated uint64 uint64_contents = 5",
            "repeated float fp32_contents = 6",
            "repeated double fp64_contents = 7",
            "repeated bytes bytes_contents = 8",
        ],
        "ModelInferRequest": [
            "string model_name = 1",
            "string model_version = 2",
            "string id = 3",
            "map<string, InferParameter> parameters = 4",
            "repeated InferInputTensor inputs = 5",
            "repeated InferRequestedOutputTensor outputs = 6",
            "repeated bytes raw_input_contents = 7",
        ],
        "ModelInferRequest.InferInputTensor": [
            *_TENSOR,
            "map<string, InferParameter> parameters = 4",
            "InferTensorContents contents = 5",
        ],
        "ModelInferRequest.InferRequestedOutputTensor": [
            "string name = 1",
            "map<string, InferParameter> parameters = 2",
        ],
        "ModelInferResponse": [
            "string model_name = 1",
            "string model_version = 2",
            "string id = 3",
            "map<string, InferParameter> parameters = 4",
            "repeated InferOutputTensor outputs = 5",
            "repeated bytes raw_output_contents = 6",
        ],
        "ModelInferResponse.InferOutputTensor": _TENSOR,
        "ModelStreamInferResponse": ["string error_message = 1", "ModelInferResponse infer_response = 2"],
        "ModelConfigRequest": _MODEL,
        "ModelConfigResponse": ["ModelConfig config = 1"],
        "ModelStatisticsRequest": _MODEL,
        "ModelStatisticsResponse": ["repeated ModelStatistics model_stats = 1"],
        "ModelStatistics": [
            *_MODEL,
            "uint64 last_inference = 3",
            "uint64 inference_count = 4",
            "uint64 execution_count = 5",
            "InferStatistics inference_stats = 6",
            "repeated InferBatchStatistics batch_stats = 7",
        ],
        "InferStatistics": [
            "StatisticDuration success = 1",
            "StatisticDuration fail = 2",
            "StatisticDuration queue = 3",
            "StatisticDuration compute_input = 4",
            "StatisticDuration compute_infer = 5",
            "StatisticDuration compute_output = 6",
            "StatisticDuration cache_hit = 7",
            "StatisticDuration cache_miss = 8",
        ],
        "InferBatchStatistics": [
            "uint64 batch_size = 1",
            "StatisticDuration compute_input = 2",
            "StatisticDuration compute_infer = 3",
            "StatisticDuration compute_output = 4",
        ],
        "StatisticDuration": ["uint64 count = 1", "uint64 ns = 2"],
        "RepositoryIndexRequest": ["bool ready = 2"],
        "RepositoryIndexResponse": ["repeated ModelIndex models = 1"],
        "RepositoryIndexResponse.ModelIndex": [*_MODEL, "string state = 3", "string reason = 4"],
        "ModelRepositoryParameter": [],
        "RepositoryModelLoadRequest": [*_CONTROL, "map<string, ModelRepositoryParameter> parameters = 3"],
        "RepositoryModelLoadResponse": [],
        "RepositoryModelUnloadRequest": _CONTROL,
        "RepositoryModelUnloadResponse": [],
    },
)

HEALTH = Schema(
    "grpc.health.v1",
    enums={
        "HealthCheckResponse.ServingStatus": {
            "UNKNOWN": 0,
            "SERVING": 1,
            "NOT_SERVING": 2,
            "SERVICE_UNKNOWN": 3,
        }
    },
    messages={
        "HealthCheckRequest": ["string service = 1"],
        "HealthCheckResponse": ["ServingStatus status = 1"],
    },
)
