"""The part of Triton's `inference.ModelConfig` that Duetime reads from a config.pbtxt or reports to clients.

Names and numbers are Triton's, since they are the file format and the wire format.
"""

from duetime.protocol.protobuf import Schema

MODEL_CONFIG = Schema(
    "inference",
    enums={
        "DataType": {
            "TYPE_INVALID": 0,
            "TYPE_BOOL": 1,
            "TYPE_UINT8": 2,
            "TYPE_UINT16": 3,
            "TYPE_UINT32": 4,
            "TYPE_UINT64": 5,
            "TYPE_INT8": 6,
            "TYPE_INT16": 7,
            "TYPE_INT32": 8,
            "TYPE_INT64": 9,
            "TYPE_FP16": 10,
            "TYPE_FP32": 11,
            "TYPE_FP64": 12,
            "TYPE_STRING": 13,
            "TYPE_BF16": 14,
        },
        "ModelInput.Format": {"FORMAT_NONE": 0, "FORMAT_NHWC": 1, "FORMAT_NCHW": 2},
        "ModelInstanceGroup.Kind": {"KIND_AUTO": 0, "KIND_GPU": 1, "KIND_CPU": 2, "KIND_MODEL": 3},
        "ModelQueuePolicy.TimeoutAction": {"REJECT": 0, "DELAY": 1},
    },
    messages={
        "ModelConfig": [
            "string name = 1",
            "string platform = 2",
            "ModelVersionPolicy version_policy = 3",
            "int32 max_batch_size = 4",
            "repeated ModelInput input = 5",
            "repeated ModelOutput output = 6",
            "repeated ModelInstanceGroup instance_group = 7",
            "string default_model_filename = 8",
            "ModelDynamicBatching dynamic_batching = 11 in scheduling_choice",
            "ModelSequenceBatching sequence_batching = 13 in scheduling_choice",
            "ModelEnsembling ensemble_scheduling = 15 in scheduling_choice",
            "map<string, ModelParameter> parameters = 14",
            "string backend = 17",
            "ModelTransactionPolicy model_transaction_policy = 19",
        ],
        "ModelInput": [
            "string name = 1",
            "DataType data_type = 2",
            "Format format = 3",
            "repeated int64 dims = 4",
            "ModelTensorReshape reshape = 5",
            "bool optional = 8",
        ],
        "ModelOutput": [
            "string name = 1",
            "DataType data_type = 2",
            "repeated int64 dims = 3",
            "string label_filename = 4",
            "ModelTensorReshape reshape = 5",
        ],
        "ModelTensorReshape": ["repeated int64 shape = 1"],
        "ModelVersionPolicy": [
            "Latest latest = 1 in policy_choice",
            "All all = 2 in policy_choice",
            "Specific specific = 3 in policy_choice",
        ],
        "ModelVersionPolicy.Latest": ["uint32 num_versions = 1"],
        "ModelVersionPolicy.All": [],
        "ModelVersionPolicy.Specific": ["repeated int64 versions = 1"],
        "ModelInstanceGroup": [
            "string name = 1",
            "int32 count = 2",
            "repeated int32 gpus = 3",
            "Kind kind = 4",
        ],
        "ModelDynamicBatching": [
            "repeated int32 preferred_batch_size = 1",
            "uint64 max_queue_delay_microseconds = 2",
            "uint64 priority_levels = 4",
            "uint64 default_priority_level = 5",
            "ModelQueuePolicy default_queue_policy = 6",
        ],
        "ModelQueuePolicy": [
            "TimeoutAction timeout_action = 1",
            "uint64 default_timeout_microseconds = 2",
            "bool allow_timeout_override = 3",
            "uint32 max_queue_size = 4",
        ],
        "ModelParameter": ["string string_value = 1"],
        "ModelTransactionPolicy": ["bool decoupled = 1"],
        # Only the presence of these two matters: such a model is not served.
        "ModelSequenceBatching": [],
        "ModelEnsembling": [],
    },
)

ModelConfig = MODEL_CONFIG["ModelConfig"]
