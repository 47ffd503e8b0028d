"""Which bodies a model takes over HTTP, and so how it answers."""

from duetime.protocol.candidate_records import CandidateDecoder, CandidateEncoder, has_candidates
from duetime.protocol.feature_records import FeatureDecoder
from duetime.protocol.features import features_of
from duetime.protocol.infer_request import RequestDecoder
from duetime.protocol.infer_response import ResponseEncoder
from duetime.protocol.records import RecordDecoder, RecordEncoder
from duetime.request import PIPELINE, Answerer


def codecs_for(model: Answerer) -> tuple[RequestDecoder, ResponseEncoder]:
    if model.platform == PIPELINE and has_candidates(model.signature):
        return CandidateDecoder(model.signature), CandidateEncoder(model.name, model.version, model.signature)
    if model.platform == PIPELINE:
        return RecordDecoder(model.signature), RecordEncoder(model.name, model.version, model.signature)
    if features_of(model.signature):
        return FeatureDecoder(model.signature), RecordEncoder(model.name, model.version, model.signature)
    return RequestDecoder(model.signature), ResponseEncoder(model.name, model.version, model.signature)
